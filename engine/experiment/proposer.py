"""Proposes the knob values to try next, through Optuna."""

from collections.abc import Sequence

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, IntDistribution
from optuna.samplers import BaseSampler
from optuna.study import StudyDirection
from optuna.trial import TrialState

from flametune.engine.experiment.trials import Knobs
from flametune.engine.measure.objectives import Objective
from flametune.engine.measure.results import Trial
from flametune.engine.pool.pool import Pool
from flametune.engine.settings.knobs import KNOBS


class Proposer:
    """To Optuna, a knob's value is its place among the stops that the pool allows."""

    def __init__(self, pool: Pool, defaults: Knobs, objective: Objective, sampler: BaseSampler) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self._defaults, self._sampler = defaults, sampler
        self._direction = StudyDirection.MAXIMIZE if objective.more_is_better else StudyDirection.MINIMIZE
        self._stops = {name: knob.reach(pool.knobs.limits) for name, knob in KNOBS.items() if name in pool.knobs.names}
        self._space: dict[str, BaseDistribution] = {
            name: IntDistribution(0, len(stops) - 1)
            if KNOBS[name].numeric
            else CategoricalDistribution(range(len(stops)))
            for name, stops in self._stops.items()
        }

    def propose(self, done: Sequence[Trial]) -> Knobs:
        """The defaults go first: a good time to beat lets hopeless trials end early."""
        if not done:
            return self._defaults
        study = optuna.create_study(direction=self._direction, sampler=self._sampler)
        study.add_trials(map(self._for_optuna, done))
        places = study.ask(self._space).params
        return self._defaults | {name: self._stops[name][place] for name, place in places.items()}

    def _for_optuna(self, trial: Trial) -> optuna.trial.FrozenTrial:
        return optuna.trial.create_trial(
            state=TrialState.PRUNED if trial.score is None else TrialState.COMPLETE,
            value=trial.score,
            params={name: stops.index(trial.tuning[name]) for name, stops in self._stops.items()},
            distributions=self._space,
        )
