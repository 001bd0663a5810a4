"""The reference: one stock `vllm serve` a shard, on loopback."""

from typing import Any

from flametune.engine.measure.events import Reading
from flametune.engine.pool.server import ServerShard
from flametune.engine.pool.shard import Backend, Owner, Shard
from flametune.engine.pool.stock import StockServer
from flametune.engine.wire.messages import Action, Ready
from flametune.engine.workload.request import Request


class StockShard(ServerShard):
    def __init__(self, index: int, owner: Owner, *, tuned: bool) -> None:
        self.server = StockServer(index, owner, tuned=tuned)
        super().__init__(index, owner, self.server.client)

    async def start(self) -> Ready:
        try:
            ready = await self.server.start()
        finally:
            self.log = self.server.log
        self.model = self.server.model
        return ready

    async def watch(self) -> None:
        await self.server.watch()

    async def call(self, action: Action) -> bool:
        return await self.server.call(action)

    def body(self, request: Request) -> dict[str, Any]:
        return self.server.quieted(super().body(request))

    def reading(self) -> Reading:
        return self.server.reading()

    async def close(self) -> None:
        await self.server.close()


class StandaloneBackend(Backend):
    def shard(self, index: int) -> Shard:
        return StockShard(index, self.owner, tuned=True)


BACKEND = StandaloneBackend
