"""Decides when a request may leave the backlog, by how much already waits inside the engines."""

from collections import OrderedDict
from dataclasses import dataclass, field

from flametune.engine.schedule.limits import Limits
from flametune.engine.schedule.ticket import Ticket
from flametune.engine.settings.knobs import Tuning

# vLLM plans one step while it runs another, so two steps' worth must wait behind the running prefill.
WINDOW_STEPS = 2
# Under a deadline, each first token scales the window by one of these.
SHRINK, GROW = 0.95, 1.02
SMALLEST_SCALE = 1 / 16
# The weight of the latest request in the mean wait inside the engines.
SMOOTHING = 0.1


@dataclass(slots=True)
class Prefill:
    uncached_tokens: float
    released: float


@dataclass(slots=True)
class Window:
    """What one shard has been given and has not finished."""

    requests: int = 0
    # The requests that have no first token yet, and the sum of their uncached tokens.
    prefills: OrderedDict[Ticket, Prefill] = field(default_factory=OrderedDict)
    uncached_tokens: float = 0.0

    def tokens_behind_first(self) -> float:
        """The oldest prefill may be nearly done, so it cannot be counted on to fill a step."""
        first = next(iter(self.prefills.values()), None)
        return self.uncached_tokens - first.uncached_tokens if first else 0.0


class Admission:
    """Requests leave while any shard's window has room. Placement then chooses among all shards, full or not."""

    def __init__(self, shards: int) -> None:
        # The mean time from release to the first token.
        self.engine_wait_s = 0.0
        self._windows = [Window() for _ in range(shards)]
        self._open: set[int] = set()
        self._with_room: set[int] = set()
        self.tune(Tuning(), None)

    @property
    def any_room(self) -> bool:
        return bool(self._with_room)

    def tune(self, tuning: Tuning, deadline_s: float | None) -> None:
        self._limits, self._deadline_s, self._scale = Limits.of(tuning), deadline_s, 1.0
        for shard in self._open:
            self._review(shard)

    def forget(self) -> None:
        self.engine_wait_s, self._scale = 0.0, 1.0

    def open(self, shard: int) -> None:
        self._open.add(shard)
        self._review(shard)

    def close(self, shard: int) -> None:
        self._open.discard(shard)
        self._review(shard)

    def enter(self, ticket: Ticket, shard: int, uncached_tokens: float, now: float) -> None:
        window = self._windows[shard]
        window.requests += 1
        window.prefills[ticket] = Prefill(uncached_tokens, now)
        window.uncached_tokens += uncached_tokens
        self._review(shard)

    def has_started(self, ticket: Ticket, shard: int) -> bool:
        return ticket not in self._windows[shard].prefills

    def started(self, ticket: Ticket, shard: int, now: float) -> None:
        if prefill := self._end_prefill(ticket, shard):
            self.engine_wait_s += SMOOTHING * (now - prefill.released - self.engine_wait_s)
            self._rescale()
            self._review(shard)

    def leave(self, ticket: Ticket, shard: int) -> None:
        self._end_prefill(ticket, shard)
        self._windows[shard].requests -= 1
        self._review(shard)

    def _end_prefill(self, ticket: Ticket, shard: int) -> Prefill | None:
        window = self._windows[shard]
        if prefill := window.prefills.pop(ticket, None):
            window.uncached_tokens -= prefill.uncached_tokens
        return prefill

    def _rescale(self) -> None:
        """What waits inside an engine cannot be overtaken, so it may use only half of the deadline."""
        if self._deadline_s is not None:
            factor = SHRINK if self.engine_wait_s > self._deadline_s / 2 else GROW
            self._scale = min(max(self._scale * factor, SMALLEST_SCALE), 1.0)

    def _review(self, shard: int) -> None:
        if shard in self._open and self._has_room(self._windows[shard]):
            self._with_room.add(shard)
        else:
            self._with_room.discard(shard)

    def _has_room(self, window: Window) -> bool:
        most_tokens = WINDOW_STEPS * self._limits.step_tokens * self._scale
        most_requests = WINDOW_STEPS * self._limits.running
        return window.tokens_behind_first() < most_tokens and window.requests < most_requests
