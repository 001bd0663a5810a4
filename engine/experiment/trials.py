"""Scores sets of knob values on one running pool, one burst each."""

import msgspec

from flametune.engine.experiment.burst import run_burst
from flametune.engine.experiment.rig import Rig
from flametune.engine.measure.objectives import Objective
from flametune.engine.measure.results import Summary, Trial
from flametune.engine.settings.knobs import Tuning, Value
from flametune.engine.settings.schema import Settings

# A burst is hopeless once it has run this many times as long as the best one.
PATIENCE = {"throughput": 1.25}
USUAL_PATIENCE = 2

Knobs = dict[str, Value]


class Trials:
    def __init__(self, rig: Rig, settings: Settings, objective: Objective) -> None:
        self.rig, self.settings, self.objective = rig, settings, objective
        self.done: list[Trial] = []

    @property
    def best(self) -> Trial | None:
        return self.objective.best(self.done)

    async def run_next(self, knobs: Knobs) -> Trial:
        number = len(self.done) + 1
        trial = Trial(number, knobs)
        if burst := await self._burst(knobs, f"trial {number}"):
            trial = Trial(
                number=number,
                tuning=knobs,
                score=self.objective.read(burst),
                requests_per_s=burst.requests_per_s,
                latency_ms=burst.latency_ms.mean,
                seconds=burst.seconds,
            )
        self.done.append(trial)
        return trial

    async def score(self, knobs: Knobs, name: str) -> float | None:
        """The objective in a burst that counts as no trial."""
        burst = await self._burst(knobs, name)
        return self.objective.read(burst) if burst else None

    def settings_with(self, knobs: Knobs) -> Settings:
        given = {name: value for name, value in knobs.items() if value is not None}
        return msgspec.structs.replace(self.settings, tuning=msgspec.convert(given, Tuning))

    async def _burst(self, knobs: Knobs, name: str) -> Summary | None:
        """None if it was hopeless or not clean."""
        allowed_s = None
        if self.best and self.best.seconds:
            allowed_s = self.best.seconds * PATIENCE.get(self.objective.name, USUAL_PATIENCE)
        try:
            burst = await run_burst(self.rig, self.settings_with(knobs), name, within_s=allowed_s)
        except TimeoutError:
            return None
        return burst if burst.clean and burst.completed else None
