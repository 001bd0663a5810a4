"""Shards as child processes on this machine."""

import asyncio
import contextlib
import socket

from flametune.engine.devices import dials
from flametune.engine.errors import RunError
from flametune.engine.pool.embedded import EmbeddedBackend
from flametune.engine.pool.engine_process import EngineProcess
from flametune.engine.process import module_command
from flametune.engine.wire.frames import frame
from flametune.engine.wire.messages import Launch, Opened


class LocalLink:
    """The Ray and Flame back ends run one of these on each node, and relay its bytes."""

    busy = False

    def __init__(self, *, names_host: bool = False) -> None:
        self._host = f"{socket.gethostname()}:" if names_host else ""
        self._engine: EngineProcess | None = None
        self._writer: asyncio.StreamWriter | None = None

    async def open(self, launch: Launch) -> Opened:
        self._engine = EngineProcess(launch)
        ours, theirs = socket.socketpair()
        with theirs:
            self._reader, self._writer = await asyncio.open_connection(sock=ours, limit=2**22)
            self.process = self._engine.start(
                "shard",
                module_command("flametune.engine.shard", theirs),
                lambda folder: {dials.VARIABLE: str(folder / "dials")},
                shared=[theirs.fileno()],
            )
        self.send(frame(launch))
        return Opened(log=f"{self._host}{self.process.log}", advice=self._engine.advice)

    def send(self, data: bytes) -> None:
        if self._writer and not self._writer.is_closing():
            self._writer.write(data)

    async def receive(self) -> bytes:
        with contextlib.suppress(ConnectionError):
            if data := await self._reader.read(2**20):
                return data
        raise RunError(self.process.cause())

    async def close(self) -> None:
        if self._writer:
            self._writer.transport.abort()
        if self._engine:
            await self._engine.stop()


class LocalBackend(EmbeddedBackend):
    def link(self) -> LocalLink:
        return LocalLink()


BACKEND = LocalBackend
