"""The waiting requests, ordered by arrival and by the uncached work that each would cost."""

import math
from collections.abc import Iterator

from sortedcontainers import SortedList

from flametune.engine.schedule.ticket import Ticket
from flametune.engine.schedule.tree import Node

# A request that has missed its deadline goes before a timely one only if it is this much cheaper.
LATE_HANDICAP = 16
FIRST_LATE_ENTRY = (True, 0.0, 0)


# A request's price and its number.
Offer = tuple[float, int]


class Backlog:
    """Every cached node, and the root, offers the shortest prompt below it, less its own depth.

    The best offer is the request with the least uncached work, and a change touches one path only.
    """

    def __init__(self, root: Node) -> None:
        self._root = root
        self._tickets: dict[int, Ticket] = {}
        self._by_arrival: SortedList[tuple[float, int]] = SortedList()
        self._late_before = -math.inf
        self._offers: SortedList[Offer] = SortedList()
        self._offered: dict[Node, Offer] = {}

    def __len__(self) -> int:
        return len(self._tickets)

    def __iter__(self) -> Iterator[Ticket]:
        return iter(self._tickets.values())

    def add(self, ticket: Ticket) -> None:
        self._tickets[ticket.number] = ticket
        self._by_arrival.add((ticket.arrived, ticket.number))
        self._index(ticket, late=ticket.arrived < self._late_before)

    def remove(self, ticket: Ticket) -> None:
        del self._tickets[ticket.number]
        self._by_arrival.remove((ticket.arrived, ticket.number))
        self._unindex(ticket, late=ticket.arrived < self._late_before)

    def oldest(self) -> Ticket:
        _, number = self._by_arrival[0]
        return self._tickets[number]

    def cheapest(self) -> Ticket:
        """The request with the least work that no shard has cached."""
        _, number = self._offers[0]
        return self._tickets[number]

    def mark_late(self, arrived_before: float) -> None:
        """Just the requests that arrived before this time are late."""
        if arrived_before == self._late_before:
            return
        start, end = sorted((self._late_before, arrived_before))
        late = arrived_before > self._late_before
        for _, number in self._by_arrival.irange((start, -1), (end, -1)):
            self._unindex(self._tickets[number], late=not late)
            self._index(self._tickets[number], late=late)
        self._late_before = arrived_before

    def refresh(self, node: Node) -> None:
        """Renew a node's offer after its waiting requests or its holders changed."""
        offers = (node.holds or node is self._root) and node.waiting
        offer = _best_offer(node) if offers else None
        standing = self._offered.get(node)
        if offer == standing:
            return
        if standing:
            self._offers.remove(self._offered.pop(node))
        if offer:
            self._offers.add(offer)
            self._offered[node] = offer

    def _index(self, ticket: Ticket, *, late: bool) -> None:
        entry = (late, ticket.blocks, ticket.number)
        for node in (*ticket.node.path(), self._root):
            node.waiting.add(entry)
            self.refresh(node)

    def _unindex(self, ticket: Ticket, *, late: bool) -> None:
        entry = (late, ticket.blocks, ticket.number)
        for node in (*ticket.node.path(), self._root):
            node.waiting.remove(entry)
            _, offered_number = self._offered.get(node, (0, None))
            if offered_number == ticket.number:
                self.refresh(node)


def _best_offer(node: Node) -> Offer:
    """Timely requests sort before late ones, so the best is the first of either kind."""
    first = _offer(node, 0)
    last_is_late, _, _ = node.waiting[-1]
    return min(first, _offer(node, node.waiting.bisect_left(FIRST_LATE_ENTRY))) if last_is_late else first


def _offer(node: Node, index: int) -> Offer:
    late, blocks, number = node.waiting[index]
    return (blocks - node.end) * (LATE_HANDICAP if late else 1), number
