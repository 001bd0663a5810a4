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
import time
from pathlib import Path

# Offloaded KV, which can take most of a machine's memory. A killed engine cannot remove it.
OFFLOAD_FILE = re.compile(r"/dev/shm/vllm_\S+$", re.MULTILINE)
# Python's own helper, which removes a program's other shared memory once the program is gone.
TRACKER = "multiprocessing.resource_tracker"
TRACKER_S = 2


def members(group: int) -> list[int]:
    found = []
    for name in filter(str.isdecimal, os.listdir("/proc")):
        with contextlib.suppress(ProcessLookupError):
            if os.getpgid(int(name)) == group:
                found.append(int(name))
    return found


def _read(process: int, name: str) -> str:
    """Empty once the process has ended."""
    with contextlib.suppress(OSError):
        return Path(f"/proc/{process}/{name}").read_text(errors="replace")
    return ""


def _end_and_clean_up(processes: list[int]) -> None:
    trackers = [process for process in processes if TRACKER in _read(process, "cmdline")]
    for process in set(processes) - set(trackers):
        offloaded = OFFLOAD_FILE.findall(_read(process, "maps"))
        with contextlib.suppress(OSError):
            os.kill(process, signal.SIGKILL)
            for name in offloaded:
                Path(name).unlink(missing_ok=True)
    deadline = time.monotonic() + TRACKER_S
    while time.monotonic() < deadline and any(_read(tracker, "cmdline") for tracker in trackers):
        time.sleep(0.01)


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
        if code < 0 and not over.is_set():
            print(f"ProcessError: it was ended by {signal.Signals(-code).name}", file=sys.stderr, flush=True)
        over.set()

    def wait_for_parent() -> None:
        os.read(lifeline, 1)
        over.set()

    for wait in (wait_for_child, wait_for_parent):
        threading.Thread(target=wait, daemon=True).start()
    signal.signal(signal.SIGTERM, lambda *_: over.set())
    over.wait()
    _end_and_clean_up([member for member in members(os.getpgrp()) if member != os.getpid()])
    shutil.rmtree(folder, ignore_errors=True)
    os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    main()
