"""The Python interface, on which the command line is built. docs/python.md describes it."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from flametune.engine import clock
from flametune.engine.errors import InputError, RunError
from flametune.engine.experiment.best_stock import compare_with_stock
from flametune.engine.experiment.burst import run_burst
from flametune.engine.experiment.capacity import find_capacity
from flametune.engine.experiment.compare import run_pairs
from flametune.engine.experiment.rig import Outputs, Rig
from flametune.engine.measure.events import Listener, Loaded
from flametune.engine.measure.meter import Outcome
from flametune.engine.measure.objectives import choose_objective
from flametune.engine.measure.redact import hide_in_setting
from flametune.engine.measure.results import Capacity, Comparison, Search, Summary
from flametune.engine.pool.flight import Flight
from flametune.engine.pool.knobs import IN_SCHEDULER, knobs_of
from flametune.engine.serve.options import Endpoint
from flametune.engine.settings.knobs import KNOBS, Value
from flametune.engine.settings.overrides import override
from flametune.engine.settings.presets import load_preset, to_table, with_tuning
from flametune.engine.settings.schema import Preset, Settings, Step
from flametune.engine.workload.given import given_request, require_room

__all__ = [
    "Endpoint",
    "InputError",
    "LivePool",
    "RunError",
    "best_stock",
    "compare",
    "load_preset",
    "open_pool",
    "run",
    "serve",
]

Source = Preset | str | Path
Overrides = Mapping[str, Any]


class LivePool:
    """A running pool, whose knobs can be changed under its requests."""

    def __init__(self, rig: Rig, preset: Preset) -> None:
        self.rig, self._preset = rig, preset

    @property
    def knobs(self) -> dict[str, Value]:
        return self.rig.pool.values()

    @property
    def preset(self) -> Preset:
        """The preset as it stands now: the knobs in force, and the limits that the engines run with."""
        pool = self.rig.pool.describe()
        return with_tuning(self._preset, self.rig.settings, pool.limits, pool.hardware)

    def tune(self, **knobs: Value) -> None:
        _require_knobs(self.rig.settings, knobs, "tune")
        self.rig.tune(
            override(self.rig.settings, {f"tuning.{name}": value for name, value in knobs.items()}, "tune").tuning
        )

    async def generate(
        self,
        prompt: str | Sequence[int] | Sequence[dict[str, Any]],
        max_tokens: int = 64,
        *,
        cache_salt: str | None = None,
        **sampling: Any,
    ) -> Outcome:
        """Complete text, token ids or chat messages. Sampling is greedy unless `sampling` says otherwise."""
        pool, landed = self.rig.pool, asyncio.Event()
        due = clock.now()
        request = given_request(
            prompt, max_tokens=max_tokens, cache_salt=cache_salt, sampling=sampling, vocabulary=pool.plan.vocabulary
        )
        # A server checks the length itself, and only it knows its own context.
        if pool.backend.embedded:
            await require_room(request, pool.tokenizer, pool.plan.context)
        flight = Flight(request, Outcome(due), lambda _: landed.set())
        pool.submit(flight)
        try:
            await landed.wait()
        finally:
            pool.abort(flight)
        if flight.outcome.error:
            raise (InputError if flight.outcome.rejected else RunError)(flight.outcome.error)
        return flight.outcome

    async def burst(self, name: str = "burst") -> Summary:
        """The preset's workload, once and from cold, with the knobs in force."""
        return await run_burst(self.rig, self.rig.settings, name)

    async def search(
        self,
        objective: str | None = None,
        trials: int | None = 24,
        minutes: float | None = None,
        pairs: int = 3,
        *,
        deliver: Callable[[Search], None] | None = None,
    ) -> Search:
        """Look for better knobs, and leave the pool on the ones to keep. If `deliver` raises, it can be resumed."""
        from flametune.engine.experiment.search import run_search

        return await run_search(
            self.rig,
            self.rig.settings,
            objective=objective,
            count=trials,
            minutes=minutes,
            pairs=pairs,
            deliver=deliver,
        )

    async def capacity(self) -> Capacity:
        return await find_capacity(self.rig, self.rig.settings)


@contextlib.asynccontextmanager
async def open_pool(
    preset: Source, *, listener: Listener | None = None, check_workload: bool = False
) -> AsyncIterator[LivePool]:
    """Start a preset's pool. With `check_workload`, a bad workload is refused before an engine starts."""
    preset = _loaded(preset)
    async with _rig(preset, [preset.settings], listener, check=check_workload) as rig:
        await rig.use(preset.settings)
        yield LivePool(rig, preset)


async def run(preset: Source, *, listener: Listener | None = None, outputs: Outputs | None = None) -> list[Summary]:
    """One cold burst for each of the preset's steps."""
    preset = _loaded(preset)
    async with _rig(preset, [step.settings for step in preset.play()], listener) as rig:
        rig.outputs = outputs
        return [await run_burst(rig, step.settings, step.name) for step in preset.play()]


async def compare(
    preset: Source,
    a: Overrides,
    b: Overrides,
    pairs: int = 5,
    *,
    min_ratio: float | None = None,
    objective: str | None = None,
    listener: Listener | None = None,
    outputs: Outputs | None = None,
) -> Comparison:
    """Compare the preset under two sets of overrides. The ratio says how many times as good B is as A."""
    preset = _loaded(preset)
    _require_pairs(pairs)
    arms = []
    for where, overrides in (("--a", a), ("--b", b)):
        settings = override(preset.settings, overrides, where)
        _require_knobs(settings, overrides, where)
        arms.append(Step(_name_of_arm(overrides) or preset.name, settings))
    choose_objective(objective, *(arm.settings for arm in arms))
    async with _rig(preset, [arm.settings for arm in arms], listener, turns=True) as rig:
        rig.outputs = outputs
        return await run_pairs(rig, arms[0], arms[1], pairs, min_ratio, objective=objective)


async def best_stock(
    preset: Source,
    pairs: int = 5,
    *,
    min_ratio: float | None = None,
    objective: str | None = None,
    listener: Listener | None = None,
    outputs: Outputs | None = None,
) -> Comparison:
    """Compare the preset under `flametune serve`, as B, with the best stock set-up, as A."""
    preset = _loaded(preset)
    _require_pairs(pairs)
    async with _rig(preset, [], listener, turns=True, check=False) as rig:
        rig.outputs = outputs
        return await compare_with_stock(rig, preset.settings, pairs, min_ratio, objective)


async def serve(preset: Source, endpoint: Endpoint, stop: asyncio.Event, *, listener: Listener | None = None) -> None:
    """Serve the OpenAI protocol until `stop` is set, then finish the open requests."""
    from flametune.engine.serve import server

    preset = _loaded(preset)
    async with _rig(preset, [preset.settings], listener, check=False) as rig:
        await server.serve(rig, preset.settings, endpoint, stop)


@contextlib.asynccontextmanager
async def _rig(
    preset: Preset, uses: list[Settings], listener: Listener | None, *, turns: bool = False, check: bool = True
) -> AsyncIterator[Rig]:
    async with Rig(uses, listener, turns=turns) as rig:
        rig.tell(Loaded(preset.name, to_table(preset)))
        if check:
            await rig.check(uses)
        yield rig


def _loaded(preset: Source) -> Preset:
    return preset if isinstance(preset, Preset) else load_preset(preset)


def _name_of_arm(overrides: Overrides) -> str:
    words = []
    for key, value in overrides.items():
        # The name is printed and recorded.
        shown = hide_in_setting("pool.vllm" if key == "vllm" else key, value)
        name = key.removeprefix("tuning.").removeprefix("pool.")
        words.append(f"{name}={str(shown).lower() if isinstance(shown, bool) else shown}")
    return " ".join(words)


def _require_pairs(pairs: int) -> None:
    if pairs < 2:
        raise InputError("A comparison needs at least 2 pairs.")


def _require_knobs(settings: Settings, overrides: Overrides, where: str) -> None:
    """A knob that the back end lacks would otherwise be compared with itself."""
    for name in (key.removeprefix("tuning.") for key in overrides):
        if name in KNOBS and name not in knobs_of(settings.pool):
            hint = f"; set pool.{KNOBS[name].limit}" if KNOBS[name].limit else ""
            if settings.pool.backend == "http" and name in IN_SCHEDULER:
                hint = " unless pool.scheduler is true"
            raise InputError(f"{where}: back end {settings.pool.backend} has no knob {name}{hint}.")
