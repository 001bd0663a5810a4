"""A child process that cannot outlive this one, with its output in a log file."""

import asyncio
import contextlib
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import psutil

from flametune.engine import guard
from flametune.engine.files import state_folder

LOG_DAYS = 7
# A killed engine lives on until the driver has taken its memory back.
LONGEST_DEATH_S = 60
# What vLLM says in its log, and what that means to someone who has only written a preset.
CAUSES = {
    r"gated repo|GatedRepoError": "the model is gated; accept its licence on huggingface.co and set HF_TOKEN",
    r"Free memory on device": "the card is busy; free it, or pick other cards with CUDA_VISIBLE_DEVICES",
    r"CUDA out of memory|OutOfMemoryError|No available memory for the cache": (
        "the model does not fit the card; "
        "choose a smaller pool.model or pool.kv_gib, or raise pool.vllm.tensor_parallel_size"
    ),
    r"KV cache is needed, which is larger": (
        "one request of the longest length does not fit the KV cache; lower pool.max_model_len or raise pool.kv_gib"
    ),
}


def module_command(module: str, link: socket.socket) -> list[str]:
    return [sys.executable, "-P", "-m", module, str(link.fileno())]


class Process:
    def __init__(
        self,
        name: str,
        command: Sequence[str],
        environment: Callable[[Path], Mapping[str, str]] = lambda _: {},
        shared: Sequence[int] = (),
    ) -> None:
        """`environment` gets a private folder that is removed with the process; `shared` are descriptors."""
        logs = state_folder("logs")
        for old in logs.iterdir():
            with contextlib.suppress(OSError):
                if old.stat().st_mtime < time.time() - LOG_DAYS * 86_400:
                    old.unlink()
        log, path = tempfile.mkstemp(".log", time.strftime(f"%Y%m%d-%H%M%S-{name}-"), logs)
        # Not under TMPDIR, which can be too long for the sockets that vLLM puts here.
        self.log, self._folder = Path(path), Path(tempfile.mkdtemp(prefix="flametune-", dir="/tmp"))
        watched, self._lifeline = os.pipe()
        self._guard = subprocess.Popen(
            [sys.executable, "-I", "-S", guard.__file__, str(watched), self._folder, *command],
            env={
                **os.environ,
                "PYTHONUNBUFFERED": "1",
                "VLLM_RPC_BASE_PATH": str(self._folder),
                **environment(self._folder),
            },
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            pass_fds=(watched, *shared),
            start_new_session=True,
        )
        os.close(watched)
        os.close(log)
        self.pid = self._guard.pid

    @classmethod
    async def linked(cls, name: str, module: str) -> tuple["Process", asyncio.StreamReader, asyncio.StreamWriter]:
        """Run a module of ours, with a socket to it as its one argument."""
        ours, theirs = socket.socketpair()
        with theirs:
            process = cls(name, module_command(module, theirs), shared=[theirs.fileno()])
        return process, *await asyncio.open_connection(sock=ours, limit=2**22)

    @property
    def alive(self) -> bool:
        """It leaves the guard unreaped, so that its id still names our process group."""
        return self._guard.returncode is None and not os.waitid(
            os.P_PID, self.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT
        )

    def stop(self, grace_s: float = 0) -> None:
        """Returns when every process of the group has ended. With `grace_s`, the command is first asked to leave."""
        if self._guard.returncode is not None:
            return
        if grace_s:
            commands = [child.pid for child in psutil.Process(self.pid).children()]
            for command in commands:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(command, signal.SIGTERM)
            _wait_for_end(commands, grace_s)
        group = guard.members(self.pid)
        # The guard also removes what the group shared, so it gets the first try.
        os.kill(self.pid, signal.SIGTERM)
        _wait_for_end([self.pid], 2 * guard.TRACKER_S)
        os.killpg(self.pid, signal.SIGKILL)
        _wait_for_end(group, LONGEST_DEATH_S)
        self._guard.wait()
        os.close(self._lifeline)
        shutil.rmtree(self._folder, ignore_errors=True)

    def cause(self) -> str:
        """Why it ended, as far as its log tells."""
        with self.log.open("rb") as file:
            file.seek(max(file.seek(0, os.SEEK_END) - 2**17, 0))
            text = file.read().decode(errors="replace")
        known = [meaning for pattern, meaning in CAUSES.items() if re.search(pattern, text)]
        errors = re.findall(r"(?:\wError: |^flametune: |Value error, |vllm[\w .]*: error: )(.+)", text, re.MULTILINE)
        telling = [error for error in errors if "See root cause above" not in error and "validation error" not in error]
        return (known or telling[-1:] or ["it exited"])[0].strip().rstrip(".")[:300]


def _wait_for_end(processes: Sequence[int], seconds: float) -> None:
    """A zombie has ended: in a container nobody may ever reap it."""
    deadline = time.monotonic() + seconds
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            while psutil.Process(process).status() != psutil.STATUS_ZOMBIE and time.monotonic() < deadline:
                time.sleep(0.01)
