"""Shares out the last requests of a burst, so that all shards finish together."""

import itertools
from collections.abc import Sequence

from flametune.engine.schedule.backlog import Backlog
from flametune.engine.schedule.cost import Cost
from flametune.engine.schedule.ticket import Ticket

# The last requests, for each shard and in all, that are planned together.
PLANNED_PER_SHARD = 8
PLANNED_AT_MOST = 32


class BurstEnd:
    """Cheapest first leaves the largest requests for last, where one alone would outlast the rest."""

    def __init__(self, backlog: Backlog, cost: Cost) -> None:
        self._backlog, self._cost = backlog, cost
        self._backlog_at_last_arrival = 0
        self._plan: dict[Ticket, int] | None = None

    def arrived(self) -> None:
        self._backlog_at_last_arrival, self._plan = len(self._backlog), None

    def planned_shard(self, ticket: Ticket, loads: dict[int, float]) -> int | None:
        """A burst is ending when few requests are left of twice as many, and none has come since."""
        few = min(PLANNED_PER_SHARD * len(loads), PLANNED_AT_MOST)
        if self._plan is None and len(self._backlog) <= few <= self._backlog_at_last_arrival / 2:
            self._plan = self._make_plan(loads)
        return self._plan.get(ticket) if self._plan else None

    def _make_plan(self, loads: dict[int, float]) -> dict[Ticket, int]:
        """There is none if a cached or shared prefix ties any of the requests to some of the shards."""
        costs = {}
        for ticket in self._backlog:
            shared = next((node for node in ticket.node.path() if node.holds or len(node.waiting) > 1), None)
            if shared and len(shared.holds) < len(loads):
                return {}
            costs[ticket] = self._cost.whole(ticket, shared.end if shared else 0)
        return dict(zip(costs, even_out(list(costs.values()), loads), strict=True))


def even_out(costs: Sequence[float], loads: dict[int, float]) -> list[int]:
    """A shard for each cost: the largest first to the least load, then swaps between the extremes."""
    loads, shards = dict(loads), [0] * len(costs)
    for index in sorted(range(len(costs)), key=costs.__getitem__, reverse=True):
        shards[index] = min(loads, key=loads.__getitem__)
        loads[shards[index]] += costs[index]
    for _ in costs:
        high, low = max(loads, key=loads.__getitem__), min(loads, key=loads.__getitem__)
        gap = loads[high] - loads[low]
        on_high = [index for index, shard in enumerate(shards) if shard == high]
        on_low = [index for index, shard in enumerate(shards) if shard == low]
        moved_by = {(give, take): costs[give] - costs[take] for give, take in itertools.product(on_high, on_low)}
        gap_after = {swap: abs(gap - 2 * moved) for swap, moved in moved_by.items() if 0 < moved < gap}
        if not gap_after:
            break
        give, take = min(gap_after, key=gap_after.__getitem__)
        shards[give], shards[take] = low, high
        loads[high] -= moved_by[give, take]
        loads[low] += moved_by[give, take]
    return shards
