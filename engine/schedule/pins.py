"""The reference's routing: each document stays on the shard that had the least prefill work when it came."""

from collections import OrderedDict
from collections.abc import Hashable, Sequence

from flametune.engine.schedule.ticket import Ticket
from flametune.engine.schedule.tree import BLOCK_TOKENS

REMEMBERED_BLOCKS = 2**20
# A prefix is a system prompt, and no document, once it has this many requests and would fill this many shards.
SYSTEM_REQUESTS = 8
SYSTEM_SHARDS = 1.5
# A document with this many requests moves on when its shard is crowded.
POPULAR_REQUESTS = 32
# A shard is crowded when its requests exceed the mean by this factor, plus a margin for chance.
CROWDED_FACTOR = 1.1
CROWDED_MARGIN = 16
# Beyond this many requests a shard, the counts of requests are halved, so that they stay recent.
RECENT_REQUESTS = 256


class Pins:
    """Without a label, the document is a known prefix that is half or more of what follows the system prompt."""

    def __init__(self, shards: int) -> None:
        self._shard_of: OrderedDict[Hashable, int] = OrderedDict()
        self._uses: OrderedDict[Hashable, int] = OrderedDict()
        self._arrivals = 0
        self._work = [0.0] * shards
        self._requests = [0] * shards

    def count(self, ticket: Ticket) -> None:
        """Called on arrival, so that a burst's system prompt is known before any of it is routed."""
        self._arrivals += 1
        for key in _keys(ticket):
            self._uses[key] = self._uses.get(key, 0) + 1
        _trim(self._uses)

    def choose(self, ticket: Ticket, shards: Sequence[int]) -> int:
        keys, tokens = _keys(ticket), ticket.tokens or ticket.blocks * BLOCK_TOKENS
        system = self._system_blocks(keys, len(shards))
        known = next((index for index, key in enumerate(keys) if key not in self._shard_of), len(keys))
        has_document = known > system and 2 * (known - system) >= len(keys) - system
        pinned = self._shard_of[keys[known - 1]] if has_document else None
        if pinned is None or pinned not in shards:
            shard = min(shards, key=self._work.__getitem__)
        elif self._uses.get(keys[known - 1], 0) >= POPULAR_REQUESTS and self._is_crowded(pinned, shards):
            shard = min(shards, key=self._requests.__getitem__)
        else:
            shard, tokens = pinned, tokens * (1 - known / len(keys))
        self._book(keys, shard, tokens)
        return shard

    def _system_blocks(self, keys: Sequence[Hashable], shards: int) -> int:
        least = max(SYSTEM_REQUESTS, SYSTEM_SHARDS * self._arrivals / shards)
        return next((index for index, key in enumerate(keys) if self._uses.get(key, 0) < least), len(keys))

    def _is_crowded(self, shard: int, shards: Sequence[int]) -> bool:
        mean = sum(self._requests[one] for one in shards) / len(shards)
        return self._requests[shard] > CROWDED_FACTOR * mean + CROWDED_MARGIN

    def _book(self, keys: Sequence[Hashable], shard: int, tokens: float) -> None:
        self._work[shard] += tokens
        self._requests[shard] += 1
        if self._requests[shard] > RECENT_REQUESTS:
            self._requests = [count // 2 for count in self._requests]
        self._shard_of.update(dict.fromkeys(keys, shard))
        _trim(self._shard_of)


def _keys(ticket: Ticket) -> Sequence[Hashable]:
    """A label stands for the whole prompt."""
    return ticket.keys if ticket.document is None else [("document", ticket.document)]


def _trim(by_key: OrderedDict[Hashable, int]) -> None:
    while len(by_key) > REMEMBERED_BLOCKS:
        by_key.popitem(last=False)
