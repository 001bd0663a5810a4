"""Paired statistics: ratios, their interval, and a verdict."""

import math
import statistics
from collections.abc import Callable, Sequence
from operator import attrgetter

from scipy.special import stdtrit

from flametune.engine.measure.results import Comparison, Contrast, Pair, Spread, Summary, Verdict

# Each figure, and whether more of it is better.
FIGURES: dict[str, tuple[Callable[[Summary], float | None], bool]] = {
    **{name: (attrgetter(name), True) for name in ("requests_per_s", "goodput_per_s")},
    **{
        f"{name}_{which}_ms": (attrgetter(f"{name}_ms.{which}"), False)
        for name in ("ttft", "tpot", "latency")
        for which in Spread.__struct_fields__
    },
}
# An interval this wide, as the ratio of its ends, cannot show differences of a few percent.
NOISY = 1.1
SHORT_BURST_S = 1


def contrast(a: Sequence[float], b: Sequence[float], *, more_is_better: bool = True) -> Contrast:
    """The median of the pairs' ratios, with a 95% t-interval on their logarithms."""
    medians = statistics.median(a), statistics.median(b)
    if not all(a) or not all(b):
        # With a zero there is no ratio, but an arm that is above the other's best every time has won.
        apart = len(a) > 1 and (min(b) > max(a) or min(a) > max(b))
        return Contrast(*medians, None, None, _winner(min(b) > max(a), more_is_better) if apart else "unclear")
    ratios = [after / before for before, after in zip(a, b, strict=True)]
    if len(ratios) < 2:
        return Contrast(*medians, ratios[0], None, "unclear")
    logs = [math.log(ratio) for ratio in ratios]
    margin = float(stdtrit(len(logs) - 1, 0.975)) * statistics.stdev(logs) / math.sqrt(len(logs))
    low, high = (math.exp(statistics.fmean(logs) + side * margin) for side in (-1, 1))
    verdict = "unclear" if low <= 1 <= high else _winner(low > 1, more_is_better)
    return Contrast(*medians, statistics.median(ratios), (low, high), verdict)


def add_pair(comparison: Comparison, pair: Pair) -> None:
    """Take in one more pair, and renew every figure."""
    pairs = comparison.pairs
    pairs.append(pair)
    comparison.figures = {}
    for name, (read, more_is_better) in FIGURES.items():
        a, b = ([v for one in pairs if (v := read(getattr(one, arm))) is not None] for arm in "ab")
        if len(a) == len(b) == len(pairs):
            comparison.figures[name] = contrast(a, b, more_is_better=more_is_better)
    main = comparison.figures["requests_per_s"]
    comparison.ratio, comparison.interval, comparison.verdict = main.ratio, main.interval, main.verdict
    if comparison.min_ratio is not None:
        comparison.pairs_passed = sum(one.ratio >= comparison.min_ratio for one in pairs)
    warnings = [warning for one in pairs for burst in (one.a, one.b) for warning in burst.warnings]
    if main.interval and main.interval[1] / main.interval[0] > NOISY and len(pairs) == comparison.planned:
        warnings.append("The pairs disagree by much; close other programs, or use more --pairs or more requests.")
    if min(pair.a.seconds, pair.b.seconds) < SHORT_BURST_S:
        warnings.append("A burst took under a second, so its start and end weigh heavily; use more requests.")
    comparison.warnings = list({warning[:30]: warning for warning in warnings}.values())


def _winner(b_is_higher: bool, more_is_better: bool) -> Verdict:
    return "b" if b_is_higher == more_is_better else "a"
