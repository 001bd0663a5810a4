"""The reference's policy: every request leaves at once, in arrival order, for the shard that has its document."""

from collections import Counter, OrderedDict
from collections.abc import Iterator

from flametune.engine.schedule.pins import Pins
from flametune.engine.schedule.ticket import Ticket
from flametune.engine.schedule.tree import BLOCK_TOKENS
from flametune.engine.settings.knobs import Tuning

# A request is given up once this many engines have died with it inside.
FATAL_DEATHS = 4


class Pinning:
    """A `Policy`. It is the fixed opponent, so it shares nothing with our scheduler but the block hashes."""

    def __init__(self, shards: int) -> None:
        self._affinity = True
        self._up: set[int] = set()
        self._waiting: OrderedDict[Ticket, None] = OrderedDict()
        self._inside: list[set[Ticket]] = [set() for _ in range(shards)]
        self._deaths: Counter[Ticket] = Counter()
        self._pins = Pins(shards)
        self._turn = 0

    @property
    def waiting(self) -> int:
        return len(self._waiting)

    def tune(self, tuning: Tuning, deadline_s: float | None) -> None:
        self._affinity = tuning.affinity

    def shard_up(self, shard: int, kv_tokens: int, block_tokens: int = BLOCK_TOKENS) -> None:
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
        self._pins = Pins(len(self._inside))
        self._turn = 0

    def add(self, ticket: Ticket) -> None:
        self._waiting[ticket] = None
        if self._affinity:
            self._pins.count(ticket)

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
        if self._affinity:
            return self._pins.choose(ticket, shards)
        self._turn += 1
        return shards[(self._turn - 1) % len(shards)]
