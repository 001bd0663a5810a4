"""Runs a command, and ends its whole process group when it exits or when our parent is gone.

Usage: guard.py LIFELINE FOLDER COMMAND... The lifeline is a pipe that only the parent writes to, so it
closes however the parent ends, SIGKILL included. FOLDER is scratch space that goes with the command.
"""

import contextlib
import fcntl
import os
import re
import shutil
import signal
import sys
import threading
from pathlib import Path

# Queues between the ranks of a shard, and offloaded KV. A killed engine cannot remove them.
SHARED_FILE = re.compile(r"/dev/shm/(?:psm_|vllm_)\S+$", re.MULTILINE)


def members(group: int) -> list[int]:
    found = []
    for name in filter(str.isdecimal, os.listdir("/proc")):
        with contextlib.suppress(ProcessLookupError):
            if os.getpgid(int(name)) == group:
                found.append(int(name))
    return found


def remove_shared_files(processes: list[int]) -> None:
    """Call it before they are killed, while their mappings still show which files are theirs."""
    for process in processes:
        with contextlib.suppress(OSError):
            for name in SHARED_FILE.findall(Path(f"/proc/{process}/maps").read_text(errors="replace")):
                Path(name).unlink(missing_ok=True)


def _tie_group_to_this_process() -> None:
    """Ray kills an actor's children outright, us included, so the kernel must be able to finish the job.

    The command inherits one end of a pipe. When our end closes, the kernel sends the group SIGKILL.
    """
    inherited, _ = os.pipe()
    fcntl.fcntl(inherited, fcntl.F_SETOWN, -os.getpgrp())
    fcntl.fcntl(inherited, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(inherited, fcntl.F_SETFL, os.O_ASYNC)
    os.set_inheritable(inherited, True)


def main() -> None:
    lifeline, folder, command = int(sys.argv[1]), sys.argv[2], sys.argv[3:]
    os.set_inheritable(lifeline, False)
    _tie_group_to_this_process()
    child = os.posix_spawn(command[0], command, os.environ)
    over = threading.Event()

    def wait_for_child() -> None:
        code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        if code < 0:
            print(f"ProcessError: it was ended by {signal.Signals(-code).name}", file=sys.stderr, flush=True)
        over.set()

    def wait_for_parent() -> None:
        os.read(lifeline, 1)
        over.set()

    for wait in (wait_for_child, wait_for_parent):
        threading.Thread(target=wait, daemon=True).start()
    signal.signal(signal.SIGTERM, lambda *_: over.set())
    over.wait()
    shutil.rmtree(folder, ignore_errors=True)
    remove_shared_files(members(os.getpgrp()))
    os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    main()
