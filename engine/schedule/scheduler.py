"""Decides which waiting request goes next, when, and to which shard."""

from collections import OrderedDict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from flametune.engine.schedule.backlog import Backlog
from flametune.engine.schedule.cache import CacheModel
from flametune.engine.schedule.cost import LONGEST_EXPECTED_OUTPUT, Cost
from flametune.engine.schedule.placement import even_out, place
from flametune.engine.schedule.ticket import Ticket
from flametune.engine.schedule.tree import Node
from flametune.engine.settings.knobs import Tuning

# vLLM plans one step while it runs another, so two steps' worth must wait behind the running prefill.
WINDOW_STEPS = 2
# A request this far cached may go beyond the window: it costs almost nothing now, and its whole prefix later.
RIDER_SHARE = 0.9
# After this many engine deaths a request runs alone, and after this many it fails.
SUSPECT_STRIKES = 2
FATAL_STRIKES = 4
# The last requests of a burst, for each shard and in all, that are placed together.
ENDGAME = 8
ENDGAME_MOST = 32
# The end of a burst begins when one part in this many of its backlog is left.
LAST_PART = 8


@dataclass(slots=True)
class Lane:
    """What has been released to one shard."""

    cache: CacheModel
    kv_tokens: int = 0
    active: set[Ticket] = field(default_factory=set)
    # Uncached tokens of each request that has no first token yet, and their sum.
    unstarted: OrderedDict[Ticket, float] = field(default_factory=OrderedDict)
    queued: float = 0.0
    # All work released since the pool was last idle.
    released: float = 0.0

    def behind_head(self) -> float:
        """The oldest prefill may be nearly done, so it cannot be counted on to fill a step."""
        return self.queued - next(iter(self.unstarted.values()), 0.0)


class Scheduler:
    """It knows only the requests that have arrived. Times are whatever the caller's clock says."""

    def __init__(self, shards: int, cost: Cost) -> None:
        self.cost = cost
        self.root = Node(None, (), 0)
        self.backlog = Backlog(self.root)
        self.lanes = [Lane(CacheModel(shard, self.backlog.refresh)) for shard in range(shards)]
        # Outstanding work of each shard that takes requests, and those whose window has room.
        self._loads: dict[int, float] = {}
        self._hungry: set[int] = set()
        # Suspects wait outside the backlog and the tree, so each keeps its own keys.
        self._suspects: dict[Ticket, Sequence[int]] = {}
        self._ward: int | None = None
        self._arrivals = self._unfinished = self._turn = self._peak = 0
        self._credit = self._lag = 0.0
        self._squeeze = 1.0
        self._plan: dict[int, int] = {}
        self._planned = False
        self.tune(Tuning(), None)

    @property
    def waiting(self) -> int:
        return len(self.backlog) + len(self._suspects)

    def tune(self, tuning: Tuning, deadline_s: float | None) -> None:
        """`deadline_s` is how soon after its arrival a request should have its first token."""
        self._tuning, self._deadline_s, self._squeeze = tuning, deadline_s, 1.0
        # The pool fills these two in from its limits, once an engine has told it those.
        self._budget, self._seqs = tuning.token_budget or 16384, tuning.max_seqs or 1024
        for shard in self._loads:
            self._gauge(shard)

    def shard_up(self, shard: int, kv_tokens: int) -> None:
        self.lanes[shard].kv_tokens = kv_tokens
        self._loads[shard] = 0.0
        self._gauge(shard)

    def shard_down(self, shard: int) -> list[Ticket]:
        """Forget the shard's cache, and queue its requests again with one more strike each."""
        lane = self.lanes[shard]
        for ticket in sorted(lane.active, key=lambda ticket: -ticket.number):
            ticket.strikes += 1
            if ticket.strikes >= SUSPECT_STRIKES:
                self._suspects[ticket] = ticket.node.keys[: ticket.node.end]
            else:
                self.backlog.add(ticket)
            self._leave(ticket, cached=False)
        lane.cache.evict_to(-1)
        self._loads.pop(shard, None)
        self._hungry.discard(shard)
        if self._ward == shard:
            self._ward = None
        given_up = [ticket for ticket in self._suspects if ticket.strikes >= FATAL_STRIKES]
        for ticket in given_up:
            self.finish(ticket)
        return given_up

    def forget(self) -> None:
        """The engines' caches were reset."""
        for lane in self.lanes:
            lane.cache.evict_to(-1)
        self._turn, self._credit, self._lag, self._squeeze = 0, 0.0, 0.0, 1.0

    def add(self, ticket: Ticket) -> None:
        end = ticket.node = self.root.reach(ticket.keys, since=self._arrivals - self._unfinished)
        for node in end.path():
            node.arrivals += 1
        self._arrivals += 1
        self._unfinished += 1
        self.backlog.add(ticket)
        # The backlog as the latest arrival left it: only what drains from there on is the end of a burst.
        self._peak, self._planned = len(self.backlog), False
        self._plan.clear()

    def sized(self, ticket: Ticket, tokens: int) -> None:
        """Learn from a tokenized prompt how many tokens a block holds."""
        if ticket.blocks:
            weight = min(ticket.blocks / 512, 0.25)
            self.cost.tokens_per_block += weight * (tokens / ticket.blocks - self.cost.tokens_per_block)

    def started(self, ticket: Ticket, now: float) -> None:
        """The request has its first token."""
        self._lag += 0.1 * (now - ticket.released - self._lag)
        if self._deadline_s:
            # What waits inside an engine cannot be overtaken, so it may use only half of the deadline.
            factor = 0.95 if self._lag > self._deadline_s / 2 else 1.02
            self._squeeze = min(max(self._squeeze * factor, 1 / 16), 1.0)
        self._start(ticket)

    def finish(self, ticket: Ticket, output_tokens: int = 0) -> None:
        """The request ended or was withdrawn, wherever it was."""
        if ticket.shard is not None:
            self._leave(ticket, cached=ticket not in self.lanes[ticket.shard].unstarted)
        elif self._suspects.pop(ticket, None) is None:
            self.backlog.remove(ticket)
            ticket.node.prune()
        self._unfinished -= 1
        if not self._unfinished:
            for lane in self.lanes:
                lane.released = 0.0

    def release(self, now: float) -> Iterator[Ticket]:
        """The requests to send now, each with its shard set."""
        yield from self._isolate(now)
        if self._deadline_s and self._tuning.order == "cache":
            self.backlog.mark_late(now + min(self._lag, self._deadline_s / 2) - self._deadline_s)
        while self.backlog and self._loads and (choice := self._choose(now)):
            yield self._send(*choice, now)

    def _choose(self, now: float) -> tuple[Ticket, int] | None:
        oldest = self.backlog.oldest()
        if self._tuning.order == "arrival":
            return oldest, self._place(oldest)
        ticket, cached_blocks = self.backlog.cheapest()
        overdue = now - oldest.arrived >= self._tuning.max_wait_s
        if overdue and self._credit <= 0:
            ticket, cached_blocks = oldest, 0
        if not self._hungry and cached_blocks <= RIDER_SHARE * ticket.blocks:
            return None
        self._plan_endgame()
        shard = self._place(ticket)
        if not self._hungry and not self._has_room(shard, windows=2):
            return None
        # Overdue work earns as much credit for the cheapest work, so a prefix's requests stay together.
        work = self.cost.whole(ticket, self._cached_blocks(ticket, shard))
        self._credit = (self._credit + (work if self._credit <= 0 else -work)) if overdue else 0.0
        return ticket, shard

    def _place(self, ticket: Ticket) -> int:
        if ticket.avoid in self._loads and len(self._loads) > 1:
            return min(self._loads.keys() - {ticket.avoid}, key=self._loads.__getitem__)
        if not self._tuning.affinity:
            return sorted(self._loads)[self._turn % len(self._loads)]
        if (planned := self._plan.get(ticket.number)) in self._loads:
            return planned
        sticky = self._tuning.placement == "sticky"
        ending = not sticky and len(self.backlog) * LAST_PART < self._peak and self._tuning.order == "cache"
        return place(ticket, self._totals() if ending else self._loads, self.cost, self._arrivals, sticky=sticky)

    def _totals(self) -> dict[int, float]:
        """Outstanding work hides how far a prefill has got, which matters at the end of a burst.

        All the work released says more, provided that the shards have been about equally fast.
        """
        totals = {shard: self.lanes[shard].released for shard in self._loads}
        done = [totals[shard] - load for shard, load in self._loads.items()]
        return totals if max(done) - min(done) <= 2 * WINDOW_STEPS * self._budget else self._loads

    def _plan_endgame(self) -> None:
        """Cheapest first leaves the largest requests for last, where one alone would outlast the rest."""
        few = min(ENDGAME * len(self._loads), ENDGAME_MOST)
        if len(self.backlog) > few or self._peak < 2 * few or self._planned or self._tuning.placement != "cost":
            return
        self._planned = True
        last = list(self.backlog.tickets.values())
        shared = [next((node for node in t.node.path() if node.holds or len(node.waiting) > 1), None) for t in last]
        if all(node is None or len(node.holds) >= len(self._loads) for node in shared):
            costs = [self.cost.whole(t, node.end if node else 0) for t, node in zip(last, shared, strict=True)]
            self._plan = {t.number: shard for t, shard in zip(last, even_out(costs, self._totals()), strict=True)}

    def _isolate(self, now: float) -> Iterator[Ticket]:
        """Run the requests that engines keep dying with one at a time, on a shard that gets nothing else."""
        if self._suspects and self._ward is None and self._loads:
            self._ward = min(self._loads, key=self._loads.__getitem__)
            del self._loads[self._ward]
            self._hungry.discard(self._ward)
        if self._ward is not None and not self.lanes[self._ward].active:
            if self._suspects:
                ticket = next(iter(self._suspects))
                ticket.node = self.root.reach(self._suspects.pop(ticket), self._arrivals)
                self.backlog.add(ticket)
                yield self._send(ticket, self._ward, now)
            else:
                self.shard_up(self._ward, self.lanes[self._ward].kv_tokens)
                self._ward = None

    def _send(self, ticket: Ticket, shard: int, now: float) -> Ticket:
        lane, cost = self.lanes[shard], self.cost
        ticket.shard, ticket.released = shard, now
        ticket.cached_blocks = self._cached_blocks(ticket, shard)
        ticket.prefill = cost.prefill(ticket.cached_blocks, ticket.blocks)
        ticket.decode = cost.decode(ticket) if self._tuning.placement == "cost" else 0.0
        ticket.tail = (
            ticket.blocks - ticket.node.end + min(ticket.output, LONGEST_EXPECTED_OUTPUT) / cost.tokens_per_block
        )
        lane.cache.enter(ticket.node, ticket.tail)
        self.backlog.remove(ticket)
        lane.cache.evict_to(lane.kv_tokens / cost.tokens_per_block)
        lane.active.add(ticket)
        lane.unstarted[ticket] = (ticket.blocks - ticket.cached_blocks) * cost.tokens_per_block
        lane.queued += lane.unstarted[ticket]
        lane.released += ticket.prefill + ticket.decode
        self._turn += 1
        self._load(shard, ticket.prefill + ticket.decode)
        return ticket

    def _start(self, ticket: Ticket) -> None:
        if ticket.shard is not None and ticket in (lane := self.lanes[ticket.shard]).unstarted:
            lane.queued -= lane.unstarted.pop(ticket)
            self._load(ticket.shard, -ticket.prefill)

    def _leave(self, ticket: Ticket, *, cached: bool) -> None:
        assert ticket.shard is not None
        self._start(ticket)
        shard, ticket.shard = ticket.shard, None
        lane = self.lanes[shard]
        lane.active.remove(ticket)
        (lane.cache.finish if cached else lane.cache.drop)(ticket.node, ticket.tail)
        self._load(shard, -ticket.decode)

    def _load(self, shard: int, change: float) -> None:
        if shard in self._loads:
            self._loads[shard] = self._loads[shard] + change if self.lanes[shard].active else 0.0
            self._gauge(shard)

    def _gauge(self, shard: int) -> None:
        (self._hungry.add if self._has_room(shard, windows=1) else self._hungry.discard)(shard)

    def _has_room(self, shard: int, windows: int) -> bool:
        lane, steps = self.lanes[shard], windows * WINDOW_STEPS
        return lane.behind_head() < steps * self._budget * self._squeeze and len(lane.unstarted) < steps * self._seqs

    @staticmethod
    def _cached_blocks(ticket: Ticket, shard: int) -> int:
        return next((node.end for node in ticket.node.path() if shard in node.holds), 0)
