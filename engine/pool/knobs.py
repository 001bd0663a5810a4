"""Which knobs a pool has, and how far they turn on the engines that it got."""

from collections.abc import Iterable

from msgspec import structs

from flametune.engine.errors import InputError
from flametune.engine.pool.backends import backend
from flametune.engine.settings.knobs import KNOBS, Tuning, Value
from flametune.engine.settings.schema import PoolSettings
from flametune.engine.wire.messages import Ready

IN_SHARDS = frozenset(
    {"async_admission", "batch_limit", "batch_window_ms", "compression", "gc_freeze", "tokenize_once"}
    | {"token_budget", "max_seqs"}
)
IN_SCHEDULER = frozenset(KNOBS) - IN_SHARDS


def schedules(settings: PoolSettings) -> bool:
    """Whether our scheduler is the pool's policy. Otherwise the reference's pinning is."""
    kind = backend(settings.backend)
    if settings.scheduler and not (kind.embedded or kind.may_schedule):
        raise InputError(f"Back end {settings.backend} never uses flametune's scheduler; remove pool.scheduler.")
    return kind.embedded if settings.scheduler is None else settings.scheduler


def knobs_of(settings: PoolSettings) -> frozenset[str]:
    kind = backend(settings.backend)
    names = IN_SHARDS if kind.embedded else frozenset()
    if schedules(settings):
        return names | IN_SCHEDULER
    return names | {"affinity"} if kind.pins else names


class Knobs:
    def __init__(self, settings: PoolSettings) -> None:
        self._offered = knobs_of(settings)
        # What the engines were started with, and what is left of that for each knob.
        self.limits: dict[str, int] = {}
        self._ranges: dict[str, tuple[int, int]] = {}

    @property
    def names(self) -> frozenset[str]:
        return self._offered - {name for name, (low, high) in self._ranges.items() if low == high}

    def learn(self, ready: Ready) -> None:
        """Knobs turn only as far as every shard allows."""
        for name, limit in ready.limits.items():
            self.limits[name] = min(self.limits.get(name, limit), limit)
        for name, (low, high) in ready.ranges.items():
            known_low, known_high = self._ranges.get(name, (low, high))
            self._ranges[name] = max(low, known_low), min(high, known_high)

    def reach(self, tunings: Iterable[Tuning]) -> bool:
        """Whether the engines' limits allow each of these."""
        return not any(self._above_limit(tuning) for tuning in tunings)

    def in_force(self, wanted: Tuning) -> Tuning:
        """What the pool really runs with, when it is asked for `wanted`."""
        if name := self._above_limit(wanted):
            limit = KNOBS[name].limit
            raise InputError(
                f"tuning.{name} = {getattr(wanted, name)} is above the pool's {limit} of {self.limits[limit]}."
            )
        changes: dict[str, Value] = {"affinity": wanted.affinity and "affinity" in self._offered}
        for name, knob in KNOBS.items():
            if name in self._ranges:
                changes[name] = self._clamp(name, getattr(wanted, name))
            elif knob.limit:
                changes[name] = self.limits.get(knob.limit)
        return structs.replace(wanted, **changes)

    def shown(self, tuning: Tuning) -> dict[str, Value]:
        """Each knob's value, or None if this pool lacks it."""
        names = self.names
        return {name: getattr(tuning, name) if name in names else None for name in KNOBS}

    def _clamp(self, name: str, value: int | None) -> int:
        low, high = self._ranges[name]
        if low == high and value and value < low:
            raise InputError(f"tuning.{name} cannot be turned: with these settings vLLM needs it at {low}.")
        return min(max(value or high, low), high)

    def _above_limit(self, tuning: Tuning) -> str | None:
        limited = [name for name in self._offered if KNOBS[name].limit in self.limits]
        return next((name for name in limited if (getattr(tuning, name) or 0) > self.limits[KNOBS[name].limit]), None)
