"""A model of one engine's prefix cache, so that the map learns of evictions."""

from collections import OrderedDict
from collections.abc import Callable

from flametune.engine.schedule.cost import Cost
from flametune.engine.schedule.ticket import Ticket
from flametune.engine.schedule.tree import BLOCK_TOKENS, Node


class CacheModel:
    """vLLM never evicts a running request's blocks, and evicts the others least recently used first.

    So each request holds its path until it is the oldest finished one and room is needed. A node leaves
    the cache with its last hold, which is when its most recent user is evicted.

    A request's tail is what it takes beyond its path: the rest of the prompt, and the output. No other
    request touches it, so each tail ages on its own.
    """

    def __init__(self, shard: int, cost: Cost, changed: Callable[[Node], None]) -> None:
        self.kv_tokens = 0
        self.block_tokens = BLOCK_TOKENS
        self._shard, self._cost, self._changed = shard, cost, changed
        self._path_blocks = 0
        self._tail_tokens = 0
        self._running_tails: dict[Ticket, int] = {}
        # Oldest first: a path by its end, or a tail by a key of its own, with the tail's tokens.
        self._evictable: OrderedDict[object, int] = OrderedDict()

    @property
    def used_tokens(self) -> float:
        return self._cost.tokens(self._path_blocks) + self._tail_tokens

    def cached_blocks(self, ticket: Ticket) -> int:
        node = ticket.node
        while node.parent and self._shard not in node.holds:
            node = node.parent
        return node.end

    def enter(self, ticket: Ticket) -> None:
        for node in ticket.node.path():
            count = node.holds[self._shard] = node.holds.get(self._shard, 0) + 1
            if count == 1:
                self._path_blocks += node.end - node.start
                self._changed(node)
        # On average, a running request is half way through its output.
        tail = self._tail(ticket, self._cost.expected_output(ticket) / 2)
        self._running_tails[ticket] = tail
        self._tail_tokens += tail
        self._make_room()

    def finish(self, ticket: Ticket, output_tokens: int) -> None:
        """The request's blocks stay until their room is needed."""
        # The last token is never computed, and a block that is not full is free at once.
        tail = self._tail(ticket, max(output_tokens - 1, 0))
        tail -= tail % self.block_tokens
        self._tail_tokens += tail - self._running_tails.pop(ticket)
        self._make_room()
        if tail:
            self._evictable[object()] = tail
        if ticket.node in self._evictable:
            self._evictable.move_to_end(ticket.node)
            self._let_go(ticket.node)
        else:
            self._evictable[ticket.node] = 0

    def drop(self, ticket: Ticket) -> None:
        """The request left nothing in the cache."""
        self._tail_tokens -= self._running_tails.pop(ticket)
        self._let_go(ticket.node)

    def clear(self) -> None:
        """Evict all that is not running."""
        while self._evictable:
            self._evict_oldest()

    def _tail(self, ticket: Ticket, output_tokens: float) -> int:
        return round(self._cost.tokens(ticket.blocks - ticket.node.end) + output_tokens)

    def _make_room(self) -> None:
        while self._evictable and self.used_tokens > self.kv_tokens:
            self._evict_oldest()

    def _evict_oldest(self) -> None:
        key, tail = self._evictable.popitem(last=False)
        self._tail_tokens -= tail
        if isinstance(key, Node):
            self._let_go(key)

    def _let_go(self, end: Node) -> None:
        for node in end.path():
            node.holds[self._shard] -= 1
            if not node.holds[self._shard]:
                del node.holds[self._shard]
                self._path_blocks -= node.end - node.start
                self._changed(node)
        end.prune()
