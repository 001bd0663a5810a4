"""The reference's routing: arrival order, with each document on the shard that had the least prefill work so far."""

from collections import Counter, OrderedDict
from collections.abc import Hashable, Iterator, Sequence

from flametune.engine.schedule.ticket import Ticket
from flametune.engine.settings.knobs import Tuning

REMEMBERED = 2**20
FATAL_DEATHS = 4


class Pinning:
    """It is the fixed opponent, so it shares nothing with our scheduler but the block hashes."""

    def __init__(self, shards: int) -> None:
        self._affinity = True
        self._up: set[int] = set()
        self._waiting: OrderedDict[Ticket, None] = OrderedDict()
        self._inside: list[set[Ticket]] = [set() for _ in range(shards)]
        self._deaths: Counter[Ticket] = Counter()
        self._work = [0.0] * shards
        self._pins: OrderedDict[Hashable, int] = OrderedDict()
        self._turn = 0

    @property
    def waiting(self) -> int:
        return len(self._waiting)

    def tune(self, tuning: Tuning, deadline_s: float | None) -> None:
        self._affinity = tuning.affinity

    def shard_up(self, shard: int, kv_tokens: int) -> None:
        self._up.add(shard)

    def shard_down(self, shard: int) -> list[Ticket]:
        self._up.discard(shard)
        inside, self._inside[shard] = self._inside[shard], set()
        given_up = []
        for ticket in inside:
            ticket.shard = None
            self._deaths[ticket] += 1
            if self._deaths[ticket] < FATAL_DEATHS:
                self._waiting[ticket] = None
            else:
                del self._deaths[ticket]
                given_up.append(ticket)
        self._waiting = OrderedDict.fromkeys(sorted(self._waiting, key=lambda ticket: ticket.number))
        return given_up

    def forget(self) -> None:
        self._work = [0.0] * len(self._work)
        self._pins.clear()
        self._turn = 0

    def add(self, ticket: Ticket) -> None:
        self._waiting[ticket] = None

    def sized(self, ticket: Ticket, tokens: int) -> None:
        pass

    def started(self, ticket: Ticket, now: float) -> None:
        pass

    def finish(self, ticket: Ticket, output_tokens: int = 0) -> None:
        self._waiting.pop(ticket, None)
        self._deaths.pop(ticket, None)
        if ticket.shard is not None:
            self._inside[ticket.shard].remove(ticket)
            ticket.shard = None

    def release(self, now: float) -> Iterator[Ticket]:
        while self._waiting and self._up:
            ticket, _ = self._waiting.popitem(last=False)
            ticket.shard = self._route(ticket)
            self._inside[ticket.shard].add(ticket)
            yield ticket

    def _route(self, ticket: Ticket) -> int:
        shards = sorted(self._up - {ticket.avoid} or self._up)
        if not self._affinity:
            self._turn += 1
            return shards[(self._turn - 1) % len(shards)]
        if ticket.document is not None:
            label = ("document", ticket.document)
            return self._pin(label, [label], ticket.tokens, 0, shards)
        keys = ticket.keys
        known = next((index for index, key in enumerate(keys) if key not in self._pins), len(keys))
        document = keys[known - 1] if known and 2 * known >= len(keys) else None
        return self._pin(document, keys, ticket.tokens, ticket.tokens * (1 - known / max(len(keys), 1)), shards)

    def _pin(self, document: Hashable, keys: Sequence[Hashable], cold: float, warm: float, shards: list[int]) -> int:
        shard = self._pins.get(document)
        if shard is not None and shard in shards:
            self._work[shard] += warm
        else:
            shard = min(shards, key=self._work.__getitem__)
            self._work[shard] += cold
        self._pins.update(dict.fromkeys(keys, shard))
        while len(self._pins) > REMEMBERED:
            self._pins.popitem(last=False)
        return shard
