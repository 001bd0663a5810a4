"""A model of one engine's prefix cache, so that the map learns of evictions."""

from collections import OrderedDict
from collections.abc import Callable

from flametune.engine.schedule.tree import Node


class CacheModel:
    """vLLM never evicts a running request's blocks, and evicts the others least recently used first.

    So each request holds its path until it is the oldest finished one and room is needed. A node leaves
    the cache with its last hold, which is when its most recent user is evicted.
    """

    def __init__(self, shard: int, changed: Callable[[Node], None]) -> None:
        self._shard = shard
        self._changed = changed
        self.blocks = 0.0
        # The end of each finished request's path, and the blocks that it left beyond it.
        self._finished: OrderedDict[Node, float] = OrderedDict()

    def enter(self, end: Node, tail: float) -> None:
        self.blocks += tail
        for node in end.path():
            count = node.holds[self._shard] = node.holds.get(self._shard, 0) + 1
            if count == 1:
                self.blocks += node.end - node.start
                self._changed(node)

    def finish(self, end: Node, tail: float) -> None:
        if end in self._finished:
            tail += self._finished.pop(end)
            self.drop(end, 0)
        self._finished[end] = tail

    def drop(self, end: Node, tail: float) -> None:
        self.blocks -= tail
        for node in end.path():
            node.holds[self._shard] -= 1
            if not node.holds[self._shard]:
                del node.holds[self._shard]
                self.blocks -= node.end - node.start
                self._changed(node)
        end.prune()

    def evict_to(self, blocks: float) -> None:
        while self._finished and self.blocks > blocks:
            end, tail = next(iter(self._finished.items()))
            if tail > self.blocks - blocks:
                self._finished[end] -= self.blocks - blocks
                self.blocks = blocks
            else:
                self.drop(end, self._finished.pop(end))
