"""Shards as child processes on this machine."""

import asyncio
import contextlib
import socket

from flametune.engine.devices import dials
from flametune.engine.errors import RunError
from flametune.engine.pool.embedded import EmbeddedPool
from flametune.engine.process import Process


class LocalLink:
    """The Ray and Flame back ends run one of these on each node, and relay its bytes."""

    log = ""
    busy = False

    def __init__(self, index: int) -> None:
        self._index = index
        self.process: Process | None = None

    async def open(self) -> None:
        self.process, self._reader, self._writer = await Process.linked(
            f"shard{self._index}", "flametune.engine.shard", lambda folder: {dials.VARIABLE: str(folder / "dials")}
        )
        self.log = str(self.process.log)

    @property
    def remote_log(self) -> str:
        return f"{socket.gethostname()}:{self.log}"

    def send(self, data: bytes) -> None:
        if not self._writer.is_closing():
            self._writer.write(data)

    async def receive(self) -> bytes:
        assert self.process
        with contextlib.suppress(ConnectionError):
            if data := await self._reader.read(2**20):
                return data
        raise RunError(self.process.cause())

    async def close(self) -> None:
        if self.process:
            self._writer.transport.abort()
            await asyncio.to_thread(self.process.stop)


class LocalPool(EmbeddedPool):
    def link(self, index: int) -> LocalLink:
        return LocalLink(index)


POOL = LocalPool
