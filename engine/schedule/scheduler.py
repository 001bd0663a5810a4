"""Our policy: it joins order, admission, placement and quarantine over one map of the shards' caches."""

from collections.abc import Iterator

from flametune.engine.schedule.admission import Admission
from flametune.engine.schedule.backlog import Backlog
from flametune.engine.schedule.cache import CacheModel
from flametune.engine.schedule.cost import Cost
from flametune.engine.schedule.order import Order
from flametune.engine.schedule.placement import Placement
from flametune.engine.schedule.quarantine import Quarantine
from flametune.engine.schedule.ticket import Ticket
from flametune.engine.schedule.tree import BLOCK_TOKENS, Node
from flametune.engine.settings.knobs import Tuning


class Scheduler:
    """A `Policy`, whose methods are explained there."""

    def __init__(self, shards: int, cost: Cost) -> None:
        self.root = Node(None, (), 0)
        self._cost = cost
        self._tuning = Tuning()
        self._backlog = Backlog(self.root)
        self.caches = [CacheModel(shard, cost, self._backlog.refresh) for shard in range(shards)]
        self._order = Order(self._backlog, cost)
        self._admission = Admission(shards)
        self._placement = Placement(shards, self._backlog, cost)
        self._quarantine = Quarantine(shards)
        # The requests in each shard that is up.
        self._inside: dict[int, set[Ticket]] = {}
        self._unfinished = 0

    @property
    def waiting(self) -> int:
        return len(self._backlog) + len(self._quarantine)

    def tune(self, tuning: Tuning, deadline_s: float | None) -> None:
        deadline_s = deadline_s if tuning.deadlines else None
        self._tuning = tuning
        self._order.tune(tuning, deadline_s)
        self._admission.tune(tuning, deadline_s)
        self._placement.tune(tuning)

    def shard_up(self, shard: int, kv_tokens: int, block_tokens: int = BLOCK_TOKENS) -> None:
        cache = self.caches[shard]
        cache.kv_tokens, cache.block_tokens = kv_tokens, block_tokens
        if shard not in self._inside:
            self._inside[shard] = set()
            self._open(shard)

    def shard_down(self, shard: int) -> list[Ticket]:
        inside = sorted(self._inside.get(shard, ()), key=lambda ticket: ticket.number)
        again, given_up = self._quarantine.died_with(inside)
        # The backlog comes first, so that the map keeps these prompts when the cache lets go of them.
        for ticket in again:
            self._backlog.add(ticket)
        for ticket in inside:
            self.caches[shard].drop(ticket)
            self._leave(ticket, shard)
        for ticket in given_up:
            self._quarantine.discard(ticket)
        self._unfinished -= len(given_up)
        self.caches[shard].clear()
        self._inside.pop(shard, None)
        self._close(shard)
        if self._quarantine.shard == shard:
            self._quarantine.shard = None
        return given_up

    def forget(self) -> None:
        for cache in self.caches:
            cache.clear()
        self._order.forget()
        self._admission.forget()
        self._placement.forget()

    def add(self, ticket: Ticket) -> None:
        self._map(ticket)
        self._unfinished += 1
        self._backlog.add(ticket)
        self._placement.arrived(ticket)

    def sized(self, ticket: Ticket, tokens: int) -> None:
        if tokens:
            self._cost.learn_prompt(ticket, tokens)

    def started(self, ticket: Ticket, now: float) -> None:
        if ticket.shard is not None:
            self._admission.started(ticket, ticket.shard, now)
            self._placement.started(ticket, ticket.shard)

    def finish(self, ticket: Ticket, output_tokens: int = 0) -> None:
        was_suspect = self._quarantine.discard(ticket)
        if output_tokens:
            self._cost.learn_output(ticket, output_tokens)
        if (shard := ticket.shard) is not None:
            if output_tokens or self._admission.has_started(ticket, shard):
                self.caches[shard].finish(ticket, output_tokens)
            else:
                self.caches[shard].drop(ticket)
            self._leave(ticket, shard)
        elif not was_suspect:
            self._backlog.remove(ticket)
            ticket.node.prune()
        self._unfinished -= 1

    def release(self, now: float) -> Iterator[Ticket]:
        if self._quarantine.in_use:
            yield from self._try_suspects(now)
        self._order.mark_late(now, self._admission.engine_wait_s)
        while ticket := self._next(now):
            shard = self._placement.choose(ticket)
            self._enter(ticket, shard, now)
            self._order.charge(ticket, self.caches[shard].kv_tokens, now)
            self._backlog.remove(ticket)
            yield ticket

    def _next(self, now: float) -> Ticket | None:
        if not self._backlog or not self._placement.any_open:
            return None
        if self._tuning.order == "arrival":
            return self._backlog.oldest()
        return self._order.next(now) if self._admission.any_room else None

    def _try_suspects(self, now: float) -> list[Ticket]:
        before = self._quarantine.shard
        self._quarantine.reserve(self._inside, bool(self._backlog), self._tuning.max_wait_s, now)
        shard = self._quarantine.shard
        if before is not None and before != shard:
            self._open(before)
        if shard is None:
            return []
        self._close(shard)
        if self._inside[shard]:
            return []
        trial = self._quarantine.start_trial()
        for ticket in trial:
            self._map(ticket)
            self._enter(ticket, shard, now)
        return trial

    def _map(self, ticket: Ticket) -> None:
        """A new prefix is weighed against all requests that are still here, so a burst's first is not hot."""
        ticket.node = self.root.reach(ticket.keys, since=self._placement.arrivals - self._unfinished)

    def _open(self, shard: int) -> None:
        self._admission.open(shard)
        self._placement.open(shard)

    def _close(self, shard: int) -> None:
        self._admission.close(shard)
        self._placement.close(shard)

    def _enter(self, ticket: Ticket, shard: int, now: float) -> None:
        cache = self.caches[shard]
        ticket.shard, ticket.cached_blocks = shard, cache.cached_blocks(ticket)
        self._inside[shard].add(ticket)
        cache.enter(ticket)
        self._admission.enter(ticket, shard, self._cost.tokens(ticket.blocks - ticket.cached_blocks), now)
        self._placement.enter(ticket, shard)

    def _leave(self, ticket: Ticket, shard: int) -> None:
        ticket.shard = None
        self._inside[shard].remove(ticket)
        self._admission.leave(ticket, shard)
        self._placement.leave(ticket, shard)
