"""Finds the request that engines keep dying with, by running the suspects apart in ever smaller groups."""

from collections import Counter, deque
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from flametune.engine.schedule.ticket import Ticket

# A request is a suspect once this many engines have died with it inside.
SUSPECT_DEATHS = 2
# It is given up once this many have died with nothing else inside. One could be bad luck.
FATAL_DEATHS_ALONE = 2
# How long the last shard that is up is spared from trials, in the hope that another comes back.
RESTART_S = 120


@dataclass(slots=True)
class Group:
    tickets: list[Ticket]
    # A group that should hold a culprit is tried by halves, and any other as a whole.
    has_culprit: bool = True
    tried: bool = False


class Quarantine:
    """A trial runs some suspects on a shard that gets nothing else, so that no other request dies with them."""

    def __init__(self, shards: int) -> None:
        # The shard that is kept for trials. It first finishes what it has.
        self.shard: int | None = None
        self._shards = shards
        self._deaths: Counter[Ticket] = Counter()
        self._deaths_alone: Counter[Ticket] = Counter()
        self._groups: deque[Group] = deque()
        self._on_trial: set[Ticket] = set()
        # The group that the running trial was taken from.
        self._source = Group([])
        self._one_shard_since: float | None = None
        self._no_trial_since: float | None = None

    def __len__(self) -> int:
        """How many suspects wait."""
        return sum(len(group.tickets) for group in self._groups)

    @property
    def in_use(self) -> bool:
        return bool(self._groups) or self.shard is not None

    def died_with(self, inside: Sequence[Ticket]) -> tuple[list[Ticket], list[Ticket]]:
        """Keeps the suspects. Returns the requests that may simply run again, and those that are given up."""
        if self._on_trial.intersection(inside):
            return [], self._fail_trial(inside)
        self._deaths.update(inside)
        if suspects := [ticket for ticket in inside if self._deaths[ticket] >= SUSPECT_DEATHS]:
            # Those of several deaths are searched together.
            if not self._groups or self._groups[-1].tried:
                self._groups.append(Group([]))
            self._groups[-1].tickets += suspects
        return [ticket for ticket in inside if self._deaths[ticket] < SUSPECT_DEATHS], []

    def discard(self, ticket: Ticket) -> bool:
        """The request has ended. Returns whether it was waiting here."""
        if self._deaths.pop(ticket, None) is None:
            return False
        self._deaths_alone.pop(ticket, None)
        self._on_trial.discard(ticket)
        for group in self._groups:
            if ticket in group.tickets:
                group.tickets.remove(ticket)
                self._drop_empty_groups()
                return True
        return False

    def reserve(self, inside: Mapping[int, Collection[Ticket]], others_wait: bool, turn_s: float, now: float) -> None:
        """Set `shard`. `inside` has the requests of each shard that is up."""
        if self._on_trial:
            return
        if not self._groups:
            self.shard = self._one_shard_since = self._no_trial_since = None
        elif len(inside) > 1:
            self._one_shard_since = None
            if self.shard not in inside:
                self.shard = min(inside, key=lambda shard: len(inside[shard]))
        elif inside:
            [(shard, requests)] = inside.items()
            busy = others_wait or bool(requests)
            self.shard = shard if self._may_take_last_shard(busy, turn_s, now) else None
        else:
            self.shard = None

    def start_trial(self) -> list[Ticket]:
        """The suspects to run now. The shard must be empty."""
        group = self._source = self._groups[0]
        count = max(len(group.tickets) // 2, 1) if group.has_culprit else len(group.tickets)
        trial, group.tickets = group.tickets[:count], group.tickets[count:]
        group.tried = True
        self._drop_empty_groups()
        self._on_trial, self._no_trial_since = set(trial), None
        return trial

    def _fail_trial(self, inside: Sequence[Ticket]) -> list[Ticket]:
        """The culprit is among these, so the rest of their group is probably innocent."""
        self._on_trial.clear()
        self._source.has_culprit = False
        if len(inside) == 1:
            [alone] = inside
            self._deaths_alone[alone] += 1
            if self._deaths_alone[alone] >= FATAL_DEATHS_ALONE:
                return [alone]
        self._groups.append(Group(list(inside), tried=True))
        return []

    def _may_take_last_shard(self, busy: bool, turn_s: float, now: float) -> bool:
        """Between two trials, other traffic has the shard for `turn_s`."""
        if self._one_shard_since is None:
            self._one_shard_since = now
        if self._no_trial_since is None:
            self._no_trial_since = now
        if self._shards > 1 and now - self._one_shard_since < RESTART_S:
            return False
        return not busy or now - self._no_trial_since > turn_s

    def _drop_empty_groups(self) -> None:
        self._groups = deque(group for group in self._groups if group.tickets)
