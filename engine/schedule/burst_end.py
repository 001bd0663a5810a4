"""Shares out the last requests of a burst, so that all shards finish together."""

import itertools
from collections.abc import Sequence

from flametune.engine.schedule.backlog import Backlog
from flametune.engine.schedule.cost import Cost
from flametune.engine.schedule.ticket import Ticket

# The last requests, for each shard and in all, that are planned together.
PLANNED_PER_SHARD = 8
PLANNED_AT_MOST = 32
# The end of a burst begins when one part in this many of its backlog is left.
LAST_PART = 8
# Shards whose finished work differs by more steps than this have not been equally fast.
EQUAL_WITHIN_STEPS = 4


class BurstEnd:
    """Cheapest first leaves the largest requests for last, where one alone would outlast the rest."""

    def __init__(self, shards: int, backlog: Backlog, cost: Cost) -> None:
        self._backlog, self._cost = backlog, cost
        self._released = [0.0] * shards
        self._peak = 0
        self._plan: dict[Ticket, int] | None = None

    def arrived(self) -> None:
        self._peak, self._plan = len(self._backlog), None

    def released(self, shard: int, work: float) -> None:
        self._released[shard] += work

    def idle(self) -> None:
        self._released = [0.0] * len(self._released)

    def loads(self, loads: dict[int, float], budget: int) -> dict[int, float]:
        return self._totals(loads, budget) if len(self._backlog) * LAST_PART < self._peak else loads

    def _totals(self, loads: dict[int, float], budget: int) -> dict[int, float]:
        totals = {shard: self._released[shard] for shard in loads}
        done = [totals[shard] - load for shard, load in loads.items()]
        return totals if max(done) - min(done) <= EQUAL_WITHIN_STEPS * budget else loads

    def planned_shard(self, ticket: Ticket, loads: dict[int, float], budget: int) -> int | None:
        few = min(PLANNED_PER_SHARD * len(loads), PLANNED_AT_MOST)
        if self._plan is None and len(self._backlog) <= few <= self._peak / 2:
            self._plan = self._make_plan(self._totals(loads, budget))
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
    """Give each of a few last requests a shard, so that all shards finish together."""
    loads, shards = dict(loads), [0] * len(costs)
    for index in sorted(range(len(costs)), key=costs.__getitem__, reverse=True):
        shards[index] = min(loads, key=loads.__getitem__)
        loads[shards[index]] += costs[index]
    for _ in costs:
        high, low = max(loads, key=loads.__getitem__), min(loads, key=loads.__getitem__)
        gap = loads[high] - loads[low]
        swaps = itertools.product(*([i for i, on in enumerate(shards) if on == shard] for shard in (high, low)))
        give, take = min(swaps, key=lambda pair: abs(gap - 2 * (costs[pair[0]] - costs[pair[1]])), default=(0, 0))
        if not 0 < (moved := costs[give] - costs[take]) < gap:
            break
        shards[give], shards[take] = low, high
        loads[high] -= moved
        loads[low] += moved
    return shards
