"""Paired statistics: a ratio, its interval, and a verdict."""

import math
import statistics
from collections.abc import Sequence

from scipy.special import stdtrit

from flametune.engine.measure.results import Contrast, Verdict


def contrast(a: Sequence[float], b: Sequence[float], *, more_is_better: bool = True) -> Contrast:
    """The geometric mean of the pairs' ratios, with its 95% t-interval."""
    if not all(a) or not all(b):
        # With a zero there is no ratio, but an arm that is above the other's best every time has won.
        apart = len(a) > 1 and (min(b) > max(a) or min(a) > max(b))
        verdict = _winner(min(b) > max(a), more_is_better) if apart else "unclear"
        return Contrast(a=statistics.fmean(a), b=statistics.fmean(b), verdict=verdict)
    logs = [math.log(after / before) for before, after in zip(a, b, strict=True)]
    middle = statistics.fmean(logs)
    interval, verdict = None, "unclear"
    if len(logs) > 1:
        margin = float(stdtrit(len(logs) - 1, 0.975)) * statistics.stdev(logs) / math.sqrt(len(logs))
        low, high = interval = math.exp(middle - margin), math.exp(middle + margin)
        verdict = "unclear" if low <= 1 <= high else _winner(low > 1, more_is_better)
    return Contrast(
        a=statistics.geometric_mean(a),
        b=statistics.geometric_mean(b),
        ratio=math.exp(middle),
        interval=interval,
        verdict=verdict,
    )


def _winner(b_is_higher: bool, more_is_better: bool) -> Verdict:
    return "b" if b_is_higher == more_is_better else "a"
