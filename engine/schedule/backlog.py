"""The waiting requests, ordered by arrival and by the uncached work that each would cost."""

from collections import OrderedDict

from sortedcontainers import SortedList

from flametune.engine.schedule.ticket import Ticket
from flametune.engine.schedule.tree import Node

# A request that has missed its deadline goes before a timely one only if it is this much cheaper.
LATE_HANDICAP = 16


class Backlog:
    """Every cached node, and the root, offers the shortest prompt below it, less its own depth.

    The best offer is the request with the least uncached work, and a change touches one path only.
    """

    def __init__(self, root: Node) -> None:
        self._root = root
        self.tickets: OrderedDict[int, Ticket] = OrderedDict()
        self._timely: OrderedDict[int, Ticket] = OrderedDict()
        self._offers: SortedList[tuple[float, int, int]] = SortedList()
        self._offered: dict[Node, tuple[float, int, int]] = {}

    def __len__(self) -> int:
        return len(self.tickets)

    def add(self, ticket: Ticket) -> None:
        self.tickets[ticket.number] = ticket
        if ticket.strikes:
            self.tickets.move_to_end(ticket.number, last=False)
        if not ticket.late:
            self._timely[ticket.number] = ticket
        self._index(ticket, present=True)

    def remove(self, ticket: Ticket) -> None:
        del self.tickets[ticket.number]
        self._timely.pop(ticket.number, None)
        self._index(ticket, present=False)

    def oldest(self) -> Ticket:
        return next(iter(self.tickets.values()))

    def cheapest(self) -> tuple[Ticket, int]:
        """The request with the least uncached work, and how many of its blocks some shard has."""
        _, number, cached_blocks = self._offers[0]
        return self.tickets[number], cached_blocks

    def mark_late(self, arrived_before: float) -> None:
        while self._timely and next(iter(self._timely.values())).arrived < arrived_before:
            _, ticket = self._timely.popitem(last=False)
            self._index(ticket, present=False)
            ticket.late = True
            self._index(ticket, present=True)

    def refresh(self, node: Node) -> None:
        """Renew a node's offer after its waiting requests or its holders changed."""
        offer = None
        if node.waiting and (node.holds or node is self._root):
            late, blocks, number = node.waiting[0]
            offer = ((blocks - node.end) * (LATE_HANDICAP if late else 1), number, node.end)
            if not late and node.waiting[-1][0]:
                _, blocks, number = node.waiting[node.waiting.bisect_left((True, 0.0, 0))]
                offer = min(offer, ((blocks - node.end) * LATE_HANDICAP, number, node.end))
        if offer != (standing := self._offered.get(node)):
            if standing:
                self._offers.remove(self._offered.pop(node))
            if offer:
                self._offers.add(offer)
                self._offered[node] = offer

    def _index(self, ticket: Ticket, *, present: bool) -> None:
        entry = (ticket.late, ticket.blocks, ticket.number)
        node: Node | None = ticket.node
        while node:
            if present:
                node.waiting.add(entry)
            else:
                node.waiting.remove(entry)
            if node.holds or node is self._root:
                self.refresh(node)
            node = node.parent
