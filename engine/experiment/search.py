"""Searches the live knobs on one running pool, then checks the winner and explains it."""

import hashlib
import math
from pathlib import Path
from typing import Any

import msgspec
import optuna
from optuna.storages.journal import JournalFileBackend, JournalStorage
from optuna.trial import TrialState

from flametune.engine import clock
from flametune.engine.errors import InputError, RunError, must_be
from flametune.engine.experiment.burst import run_burst
from flametune.engine.experiment.compare import run_pairs
from flametune.engine.experiment.rig import Rig
from flametune.engine.files import state_folder
from flametune.engine.measure.events import Concluded, Noted, Tried
from flametune.engine.measure.results import Search, Summary, Trial
from flametune.engine.measure.stats import FIGURES
from flametune.engine.settings.knobs import KNOBS, Tuning, Value
from flametune.engine.settings.schema import Settings, Step

OBJECTIVES = {"throughput": "requests_per_s", "goodput": "goodput_per_s"} | {
    name.removesuffix("_ms"): name for name in FIGURES if name.endswith("_ms")
}
# A trial is hopeless once it has run this many times as long as the best one.
PATIENCE = {"throughput": 1.25}
USUAL_PATIENCE = 2


def check_objective(objective: str, settings: Settings) -> None:
    if objective not in OBJECTIVES:
        raise InputError(must_be(f"--objective {objective}", objective, OBJECTIVES))
    if objective == "goodput" and not settings.slo:
        raise InputError("Goodput needs a limit under [slo], such as --set slo.ttft_ms=2000.")


class Searcher:
    def __init__(self, rig: Rig, settings: Settings, objective: str) -> None:
        check_objective(objective, settings)
        self._rig, self._settings, self._objective = rig, settings, objective
        self._read, self._more_is_better = FIGURES[OBJECTIVES[objective]]
        self._trials: list[Trial] = []
        self._best_seconds = math.inf

    async def run(self, trials: int | None, minutes: float | None, pairs: int) -> Search:
        pool = await self._rig.use(self._settings)
        start = pool.values()
        self._rig.tune(Tuning())
        defaults = pool.values()
        space = {name: KNOBS[name].reach(pool.knobs.limits) for name in KNOBS if name in pool.knobs.names}
        journal = self._journal()
        await self._explore(journal, space, defaults, trials or 10**9, clock.now() + 60 * (minutes or 10**9))
        if (best := self._best()) is None:
            raise RunError("No trial finished cleanly, so there is nothing to confirm.")
        confirmation, improved = None, False
        if best.tuning != start:
            # The best of many noisy trials is flattered, so only fresh bursts may vouch for it.
            confirmation = await run_pairs(
                self._rig, Step("start", self._with(start)), Step("winner", self._with(best.tuning)), pairs
            )
            improved = confirmation.figures[OBJECTIVES[self._objective]].verdict == "b"
        mattered = {}
        if confirmation and improved:
            score = confirmation.figures[OBJECTIVES[self._objective]].b or 0.0
            for name in (name for name in space if best.tuning[name] != start[name]):
                without = await self._burst({**best.tuning, name: start[name]}, f"without {KNOBS[name].label.lower()}")
                mattered[name] = self._loss(self._read(without) or 0.0, score) if without else None
        tuning = best.tuning if improved else start
        await self._rig.use(self._with(tuning))
        journal.unlink(missing_ok=True)
        found = Search(
            objective=self._objective,
            device=pool.plan.device,
            emulated=pool.plan.emulated,
            start=start,
            tuning=tuning,
            improved=improved,
            trials=self._trials,
            confirmation=confirmation,
            mattered=dict(sorted(mattered.items(), key=lambda item: -math.inf if item[1] is None else -item[1])),
        )
        self._rig.tell(Concluded(search=found))
        return found

    async def _explore(
        self, journal: Path, space: dict[str, tuple[Any, ...]], defaults: dict[str, Value], trials: int, deadline: float
    ) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        study = optuna.create_study(
            storage=JournalStorage(JournalFileBackend(str(journal))),
            study_name="search",
            load_if_exists=True,
            direction="maximize" if self._more_is_better else "minimize",
        )
        for done in study.get_trials(states=(TrialState.COMPLETE, TrialState.PRUNED)):
            self._keep(msgspec.convert(done.user_attrs["trial"], Trial), done.user_attrs["seconds"])
        if self._trials:
            self._rig.tell(Noted(f"Resuming the search after trial {len(self._trials)}."))
        else:
            # The defaults go first: a good time to beat lets hopeless trials end early.
            study.enqueue_trial(
                {
                    name: stops.index(defaults[name]) if KNOBS[name].numeric else defaults[name]
                    for name, stops in space.items()
                }
            )
        study.sampler = optuna.samplers.TPESampler(
            seed=self._settings.workload.seed + len(self._trials), n_startup_trials=4
        )
        while len(self._trials) < trials and (clock.now() < deadline or not self._trials):
            asked, number = study.ask(), len(self._trials) + 1
            tuning = defaults | {
                name: stops[asked.suggest_int(name, 0, len(stops) - 1)]
                if KNOBS[name].numeric
                else asked.suggest_categorical(name, stops)
                for name, stops in space.items()
            }
            burst = await self._burst(tuning, f"trial {number}")
            trial = Trial(number, tuning)
            if burst:
                trial = Trial(number, tuning, self._read(burst), burst.requests_per_s, burst.latency_ms.mean)
            asked.set_user_attr("trial", msgspec.to_builtins(trial))
            asked.set_user_attr("seconds", burst.seconds if burst else None)
            study.tell(asked, trial.score, state=TrialState.PRUNED if trial.score is None else TrialState.COMPLETE)
            self._keep(trial, burst.seconds if burst else None)

    def _keep(self, trial: Trial, seconds: float | None) -> None:
        self._trials.append(trial)
        if seconds and self._best() is trial:
            self._best_seconds = seconds
        self._rig.tell(Tried(trial, self._objective))

    def _best(self) -> Trial | None:
        sign = 1 if self._more_is_better else -1
        return max((t for t in self._trials if t.score is not None), key=lambda t: sign * (t.score or 0), default=None)

    def _loss(self, score: float, best: float) -> float:
        worse, better = (score, best) if self._more_is_better else (best, score)
        return round(1 - worse / better, 4) if better else 0.0

    async def _burst(self, tuning: dict[str, Value], name: str) -> Summary | None:
        """None if it was hopeless or not clean."""
        allowed = self._best_seconds * PATIENCE.get(self._objective, USUAL_PATIENCE)
        try:
            burst = await run_burst(
                self._rig, self._with(tuning), name, within_s=allowed if allowed < math.inf else None
            )
        except TimeoutError:
            return None
        return burst if burst.clean and burst.completed else None

    def _with(self, tuning: dict[str, Value]) -> Settings:
        given = {name: value for name, value in tuning.items() if value is not None}
        return msgspec.structs.replace(self._settings, tuning=msgspec.convert(given, Tuning))

    def _journal(self) -> Path:
        """A search resumes only with the same settings, hardware and workload."""
        file = self._settings.workload.file
        identity = (
            self._settings,
            self._objective,
            self._rig.pool.describe(),
            file and Path(file).stat().st_mtime,
            list(KNOBS),
        )
        return state_folder("searches") / f"{hashlib.sha256(msgspec.json.encode(identity)).hexdigest()[:16]}.jsonl"
