"""Works out a comparison's figures, verdict and warnings from its pairs."""

import re
from collections.abc import Sequence

from msgspec import structs

from flametune.engine.measure.objectives import OBJECTIVES
from flametune.engine.measure.results import Comparison, Contrast, Pair
from flametune.engine.measure.stats import contrast
from flametune.engine.measure.work import unequal_work

# An interval this wide, as the ratio of its ends, cannot show differences of a few percent.
NOISY = 1.1
SHORT_BURST_S = 1


def judge(planned: Comparison, pairs: Sequence[Pair]) -> Comparison:
    """The comparison that was `planned`, as it stands after these pairs."""
    found = structs.replace(planned, pairs=list(pairs), figures=_figures(pairs), unequal_work=unequal_work(pairs))
    if found.unequal_work:
        found.figures = {name: structs.replace(one, verdict="unclear") for name, one in found.figures.items()}
    objective = OBJECTIVES[found.objective]
    main = found.figures.get(objective.figure, Contrast())
    found.ratio, found.interval, found.verdict = main.ratio, main.interval, main.verdict
    if main.ratio and not objective.more_is_better:
        found.ratio = 1 / main.ratio
        found.interval = main.interval and (1 / main.interval[1], 1 / main.interval[0])
    if found.min_ratio is not None:
        reached = sum(pair.ratio is not None and pair.ratio >= found.min_ratio for pair in pairs)
        found.pairs_passed = 0 if found.unequal_work else reached
    found.warnings = [*planned.warnings, *_warnings_of_bursts(pairs), *_warnings_of_noise(found)]
    return found


def _figures(pairs: Sequence[Pair]) -> dict[str, Contrast]:
    figures = {}
    for objective in OBJECTIVES.values():
        a = [value for pair in pairs if (value := objective.read(pair.a)) is not None]
        b = [value for pair in pairs if (value := objective.read(pair.b)) is not None]
        if len(a) == len(b) == len(pairs):
            figures[objective.figure] = contrast(a, b, more_is_better=objective.more_is_better)
    return figures


def _warnings_of_bursts(pairs: Sequence[Pair]) -> list[str]:
    """One of each kind, with the arms that had it. Warnings of one kind differ only in their numbers."""
    a = {re.sub(r"[\d,]", "", warning): warning for pair in pairs for warning in pair.a.warnings}
    b = {re.sub(r"[\d,]", "", warning): warning for pair in pairs for warning in pair.b.warnings}
    both = [warning for warning in a.values() if warning in b.values()]
    return [
        *(f"Both arms: {warning}" for warning in both),
        *(f"Arm A: {warning}" for warning in a.values() if warning not in both),
        *(f"Arm B: {warning}" for warning in b.values() if warning not in both),
    ]


def _warnings_of_noise(found: Comparison) -> list[str]:
    warnings = []
    if found.interval and found.interval[1] / found.interval[0] > NOISY and len(found.pairs) == found.planned:
        warnings.append("The pairs disagree by much; close other programs, or use more --pairs or more requests.")
    if any(min(pair.a.seconds, pair.b.seconds) < SHORT_BURST_S for pair in found.pairs):
        warnings.append("A burst took under a second, so its start and end weigh heavily; use more requests.")
    return warnings
