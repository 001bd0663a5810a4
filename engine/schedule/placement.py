"""Chooses the shard for a request, by each shard's load and by what its cache would save."""

import math
from dataclasses import dataclass

from flametune.engine.schedule.backlog import Backlog
from flametune.engine.schedule.burst_end import BurstEnd
from flametune.engine.schedule.cost import Cost
from flametune.engine.schedule.ticket import Ticket
from flametune.engine.schedule.tree import Node
from flametune.engine.settings.knobs import Tuning

# Computing a prefix again delays everyone behind it and evicts other prefixes, so it is priced far above
# its own work. A price of 3 lost reuse, throughput and latency on a real trace.
RECOMPUTE_PRICE = 32
# A prefix is hot once it has this many requests, and this many times its holders' share of the traffic.
HOT_ARRIVALS = 8
HOT_SHARE = 1.5
# Sticky placement follows a prefix only if it is at least this share of the prompt.
STICKY_SHARE = 0.1


@dataclass(slots=True)
class Work:
    """What a request still has to do."""

    prefill: float
    decode: float


class Placement:
    def __init__(self, shards: int, backlog: Backlog, cost: Cost) -> None:
        self.arrivals = 0
        self._cost, self._burst_end = cost, BurstEnd(backlog, cost)
        self._tuning = Tuning()
        self._work: list[dict[Ticket, Work]] = [{} for _ in range(shards)]
        # The outstanding work of each shard that takes requests.
        self._loads: dict[int, float] = {}
        self._turn = 0

    @property
    def any_open(self) -> bool:
        return bool(self._loads)

    def tune(self, tuning: Tuning) -> None:
        self._tuning = tuning

    def forget(self) -> None:
        self._turn = 0

    def open(self, shard: int) -> None:
        self._loads[shard] = sum(work.prefill + work.decode for work in self._work[shard].values())

    def close(self, shard: int) -> None:
        self._loads.pop(shard, None)

    def arrived(self, ticket: Ticket) -> None:
        self.arrivals += 1
        for node in ticket.node.path():
            node.arrivals += 1
        self._burst_end.arrived()

    def choose(self, ticket: Ticket) -> int:
        loads = self._loads
        if ticket.avoid is not None:
            loads = {shard: load for shard, load in loads.items() if shard != ticket.avoid} or loads
        if not self._tuning.affinity:
            return sorted(loads)[self._turn % len(loads)]
        if self._tuning.placement == "sticky":
            return self._follow_prefix(ticket, loads)
        if self._tuning.order == "cache":
            planned = self._burst_end.planned_shard(ticket, self._loads)
            if planned in loads:
                return planned
        return self._cheapest(ticket, loads)

    def enter(self, ticket: Ticket, shard: int) -> None:
        prefill = self._cost.prefill(ticket.cached_blocks, ticket.blocks)
        decode = self._decode_work(ticket)
        self._work[shard][ticket] = Work(prefill, decode)
        self._add_load(shard, prefill + decode)
        self._turn += 1

    def started(self, ticket: Ticket, shard: int) -> None:
        work = self._work[shard][ticket]
        self._add_load(shard, -work.prefill)
        work.prefill = 0.0

    def leave(self, ticket: Ticket, shard: int) -> None:
        work = self._work[shard].pop(ticket)
        self._add_load(shard, -work.prefill - work.decode)

    def _decode_work(self, ticket: Ticket) -> float:
        return self._cost.decode(ticket) if self._tuning.placement == "cost" else 0.0

    def _add_load(self, shard: int, change: float) -> None:
        if shard in self._loads:
            # An idle shard starts from exactly zero, so that rounding errors do not pile up.
            self._loads[shard] = self._loads[shard] + change if self._work[shard] else 0.0

    def _cheapest(self, ticket: Ticket, loads: dict[int, float]) -> int:
        holder, lowest = -1, math.inf
        for shard, saved in self._savings(ticket, loads).items():
            if (price := loads[shard] - RECOMPUTE_PRICE * saved) < lowest:
                holder, lowest = shard, price
        # No load is below zero, so such a price wins without a look at every shard.
        if lowest < 0:
            return holder
        least_loaded = min(loads, key=loads.__getitem__)
        return holder if lowest < loads[least_loaded] else least_loaded

    def _follow_prefix(self, ticket: Ticket, loads: dict[int, float]) -> int:
        if savings := self._savings(ticket, loads):
            holder = max(savings, key=lambda shard: (savings[shard], -loads[shard]))
            if savings[holder] >= STICKY_SHARE * self._cost.prefill(0, ticket.blocks):
                return holder
        return min(loads, key=loads.__getitem__)

    def _savings(self, ticket: Ticket, loads: dict[int, float]) -> dict[int, float]:
        """The prefill work that each shard's cache saves.

        A hot prefix saves nothing, and is therefore copied as soon as its holders are the busier ones.
        """
        savings: dict[int, float] = {}
        for node in ticket.node.path():
            held_by_some = 0 < len(node.holds) < len(self._work)
            if held_by_some and not self._is_hot(node):
                work = self._cost.prefill(node.start, node.end)
                for shard in node.holds:
                    if shard in loads:
                        savings[shard] = savings.get(shard, 0.0) + work
        return savings

    def _is_hot(self, node: Node) -> bool:
        if node.arrivals < HOT_ARRIVALS:
            return False
        shards = len(self._loads)
        shards_needed = shards * node.arrivals / max(self.arrivals - node.since, 1)
        # Without the cap, a prefix in every prompt would never reach the last shards.
        return shards_needed > min(HOT_SHARE * len(node.holds), shards - 0.5)
