"""Chooses the shard for a request."""

import itertools
from collections.abc import Sequence

from flametune.engine.schedule.cost import Cost
from flametune.engine.schedule.ticket import Ticket
from flametune.engine.schedule.tree import Node

# Computing a prefix again delays everyone behind it and evicts other prefixes, so it is priced far above
# its own work. A price of 3 lost reuse, throughput and latency on a real trace.
RECOMPUTE_PRICE = 32
HOT_ARRIVALS = 8
HOT_SHARE = 1.5
# Sticky placement follows a prefix only if it is at least this share of the prompt.
STICKY_SHARE = 0.1


def place(ticket: Ticket, loads: dict[int, float], cost: Cost, arrivals: int, *, sticky: bool) -> int:
    """The shard with the least load once the work that its cache saves is taken off.

    A hot prefix, one that draws more traffic than its holders' share of the pool, saves nothing. It is
    therefore copied as soon as its holders are the busier ones.
    """
    best = min(loads, key=loads.__getitem__)
    lowest = loads[best]
    path = [node for node in ticket.node.path() if node.holds]
    saved: dict[int, float] = {}
    for node in path:
        if len(node.holds) < len(loads) and not _hot(node, arrivals, len(loads)):
            work = cost.prefill(node.start, node.end)
            for shard in node.holds:
                saved[shard] = saved.get(shard, 0.0) + work
    saved = {shard: work for shard, work in saved.items() if shard in loads}
    if sticky:
        holder = max(saved, key=lambda shard: (saved[shard], -loads[shard]), default=best)
        return holder if saved.get(holder, 0) >= STICKY_SHARE * cost.prefill(0, ticket.blocks) else best
    for shard, work in saved.items():
        if (price := loads[shard] - RECOMPUTE_PRICE * work) < lowest:
            best, lowest = shard, price
    return best


def _hot(node: Node, arrivals: int, shards: int) -> bool:
    share = node.arrivals / max(arrivals - node.since, 1)
    return node.arrivals >= HOT_ARRIVALS and share * shards > min(HOT_SHARE * len(node.holds), shards - 0.5)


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
