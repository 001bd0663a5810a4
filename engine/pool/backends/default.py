"""vLLM as it comes: stock servers with the Python front end, which take requests in turn."""

from flametune.engine.pool.backends.standalone import StockShard
from flametune.engine.pool.shard import Backend, Shard


class DefaultBackend(Backend):
    pins = False

    def shard(self, index: int) -> Shard:
        return StockShard(index, self.owner, tuned=False)


BACKEND = DefaultBackend
