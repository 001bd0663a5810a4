"""Puts back each knob that a search's winner changed for nothing."""

import statistics

from flametune.engine.experiment.trials import Knobs, Trials
from flametune.engine.measure.results import Trial
from flametune.engine.settings.knobs import KNOBS

# A knob that is worth no more than this share of the objective goes back to its start.
WORTHLESS = 0.02
# One burst can be slow by chance.
REPEATS = 2


async def trim(trials: Trials, winner: Trial, start: Knobs) -> tuple[Knobs, dict[str, float | None]]:
    """The knobs to keep, and what is lost without each change that is left; None if its bursts ended early.

    A knob that goes back stays there while the next is tried. So of two that can stand in for each other, one is kept.
    """
    repeats = [await trials.score(winner.tuning, "winner again") for _ in range(REPEATS)]
    scores = [score for score in repeats if score is not None] or [winner.score or 0]
    reference = statistics.fmean(scores)
    noise = (max(scores) - min(scores)) / reference if reference else 0
    knobs, mattered = winner.tuning, {}
    for name in (name for name in KNOBS if winner.tuning[name] != start[name]):
        without = knobs | {name: start[name]}
        losses = []
        for _ in range(REPEATS):
            score = await trials.score(without, f"without {KNOBS[name].label.lower()}")
            if score is None:
                continue
            losses.append(_loss(score, reference, more_is_better=trials.objective.more_is_better))
            if losses[-1] <= max(WORTHLESS, noise):
                knobs = without
                break
        if knobs is not without:
            mattered[name] = min(losses, default=None)
    greatest_first = sorted(mattered, key=lambda name: mattered[name] or 1, reverse=True)
    return knobs, {name: mattered[name] for name in greatest_first}


def _loss(score: float, reference: float, *, more_is_better: bool) -> float:
    smaller, larger = (score, reference) if more_is_better else (reference, score)
    return round(1 - smaller / larger, 4) if larger else 0.0
