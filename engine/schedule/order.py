"""Chooses which waiting request goes next."""

import math

from flametune.engine.schedule.backlog import Backlog
from flametune.engine.schedule.cost import STEP_WORK, Cost
from flametune.engine.schedule.limits import Limits
from flametune.engine.schedule.ticket import Ticket
from flametune.engine.settings.knobs import Tuning


class Order:
    """The least uncached work goes first, but overdue requests get half of the engines' time, oldest first.

    Giving them all of it would be arrival order, which scatters the requests that share a prefix.
    """

    def __init__(self, backlog: Backlog, cost: Cost) -> None:
        self._backlog, self._cost = backlog, cost
        # Time that overdue requests have had, and that the cheapest may now have in turn.
        self._credit = 0.0
        self.tune(Tuning(), None)

    def tune(self, tuning: Tuning, deadline_s: float | None) -> None:
        self._tuning, self._limits, self._deadline_s = tuning, Limits.of(tuning), deadline_s

    def forget(self) -> None:
        self._credit = 0.0

    def mark_late(self, now: float, engine_wait_s: float) -> None:
        """A request is late once the wait that it will have inside an engine takes it past its deadline."""
        if self._deadline_s is None:
            self._backlog.mark_late(-math.inf)
        else:
            self._backlog.mark_late(now + min(engine_wait_s, self._deadline_s / 2) - self._deadline_s)

    def next(self, now: float) -> Ticket:
        cheapest = self._backlog.cheapest()
        # A request that is younger than the batch window would idle in its batch, and keep the overdue out.
        may_overtake = self._credit > 0 and now - cheapest.arrived >= self._tuning.batch_window_ms / 1000
        return cheapest if may_overtake or not self._any_overdue(now) else self._backlog.oldest()

    def charge(self, ticket: Ticket, kv_tokens: int, now: float) -> None:
        """The request that `next` gave is about to leave the backlog, for a shard with a cache of this size."""
        if not self._any_overdue(now):
            self._credit = 0.0
        elif self._credit <= 0:
            self._credit += self._engine_time(ticket, kv_tokens)
        else:
            self._credit -= self._engine_time(ticket, kv_tokens)

    def _any_overdue(self, now: float) -> bool:
        return now - self._backlog.oldest().arrived >= self._tuning.max_wait_s

    def _engine_time(self, ticket: Ticket, kv_tokens: int) -> float:
        """Its work, and its share of the steps: where few requests fit in a step, those are most of the time."""
        cost, output = self._cost, self._cost.expected_output(ticket)
        prefill_steps = cost.tokens(ticket.blocks - ticket.cached_blocks) / self._limits.step_tokens
        together = min(self._limits.running, kv_tokens / max(cost.tokens(ticket.blocks) + output, 1))
        if not self._tuning.async_admission and prefill_steps:
            # A batch decodes on its own, and holds no more prompts than the window let through.
            together = min(together, 1 / prefill_steps)
        decode_steps = output / max(together, 1)
        return cost.whole(ticket, ticket.cached_blocks) + STEP_WORK * (prefill_steps + decode_steps)
