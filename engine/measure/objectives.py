"""The figures that a comparison or a search can be judged by."""

from collections.abc import Iterable
from dataclasses import dataclass
from operator import attrgetter

from flametune.engine.errors import InputError, must_be
from flametune.engine.measure.results import Spread, Summary, Trial
from flametune.engine.settings.schema import Settings

TIMES = {"ttft": "first token", "tpot": "per token", "latency": "latency"}


@dataclass(frozen=True, kw_only=True)
class Objective:
    name: str
    # Its key among a comparison's figures.
    figure: str
    # Where a summary holds it.
    attribute: str
    label: str
    unit: str
    more_is_better: bool

    def read(self, summary: Summary) -> float | None:
        value: float | None = attrgetter(self.attribute)(summary)
        return value

    def gain(self, before: float | None, after: float | None) -> float | None:
        """How many times as good `after` is as `before`."""
        if not before or not after:
            return None
        return after / before if self.more_is_better else before / after

    def best(self, trials: Iterable[Trial]) -> Trial | None:
        choose = max if self.more_is_better else min
        scored = [trial for trial in trials if trial.score is not None]
        return choose(scored, key=attrgetter("score"), default=None)


def _rate(name: str, figure: str) -> Objective:
    return Objective(name=name, figure=figure, attribute=figure, label=name, unit="req/s", more_is_better=True)


def _time(time: str, statistic: str) -> Objective:
    return Objective(
        name=f"{time}_{statistic}",
        figure=f"{time}_{statistic}_ms",
        attribute=f"{time}_ms.{statistic}",
        label=f"{TIMES[time]}, {statistic}",
        unit="ms",
        more_is_better=False,
    )


_RATES = [_rate("throughput", "requests_per_s"), _rate("goodput", "goodput_per_s")]
_TIMES = [_time(time, statistic) for time in TIMES for statistic in Spread.__struct_fields__]
OBJECTIVES = {objective.name: objective for objective in _RATES + _TIMES}


def is_paced(settings: Settings) -> bool:
    """Whether requests come at their own times. A pool that keeps up then has the arrivals' throughput."""
    return settings.workload.arrival in ("poisson", "trace")


def choose_objective(name: str | None, *uses: Settings) -> Objective:
    """The objective of that name, or else the one that suits the arrivals."""
    name = name or ("latency_mean" if any(map(is_paced, uses)) else "throughput")
    if name not in OBJECTIVES:
        raise InputError(must_be(f"--objective {name}", name, OBJECTIVES))
    if name == "goodput" and not all(use.slo for use in uses):
        raise InputError("Goodput needs a limit under [slo], such as --set slo.ttft_ms=2000.")
    return OBJECTIVES[name]
