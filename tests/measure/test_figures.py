import math
import random

import pytest
from scipy import stats

from flametune.engine.measure.meter import Outcome, Tally
from flametune.engine.measure.stats import contrast
from flametune.engine.settings.schema import Slo


def test_a_setting_against_itself_gets_a_false_verdict_one_time_in_twenty():
    draw = random.Random(1)
    arms = ([[draw.lognormvariate(3, 0.05) for _ in range(5)] for _ in "ab"] for _ in range(4000))
    assert 0.04 < sum(contrast(a, b).verdict != "unclear" for a, b in arms) / 4000 < 0.06


def test_the_interval_is_the_t_interval_of_the_log_ratios():
    a, b = [10, 11, 12, 10, 9], [12, 12.5, 15, 11, 11]
    expected = stats.ttest_rel(list(map(math.log, b)), list(map(math.log, a))).confidence_interval()
    found = contrast(a, b)
    assert found.interval == pytest.approx(tuple(map(math.exp, expected)))
    assert (found.ratio, found.verdict, contrast(a, b, more_is_better=False).verdict) == (1.2, "b", "a")


def test_a_zero_gives_no_ratio():
    found = contrast([0, 0, 1], [5, 6, 7])
    assert (found.ratio, found.interval, found.verdict) == (None, None, "b")


def test_goodput_needs_every_limit_and_a_failure_is_a_miss():
    tally = Tally(2, Slo(ttft_ms=100, tpot_ms=10), began=0)
    for first, ended, error in ((0.05, 0.1, None), (0.2, 0.25, None), (0.05, 0.5, None), (0.01, 0.02, "died")):
        tally.add(Outcome(0, first, ended, shard=1, prompt_tokens=5, output_tokens=11, error=error))
    labels = {"name": "", "kind": "burst", "device": "cpu", "emulated": False, "tuning": {}, "cold": ""}
    summary = tally.summary(seconds=2, skipped=3, embedded=False, **labels)
    assert (summary.requests, summary.completed, summary.failed, summary.skipped) == (7, 3, 1, 3)
    assert (summary.requests_per_s, summary.goodput_per_s, summary.shard_requests) == (1.5, 0.5, [0, 3])
    assert (summary.ttft_ms.mean, summary.tpot_ms.p50, summary.latency_ms.p50) == (100, 5, 250)
    assert summary.cached_tokens is summary.gc_max_ms is None
    assert "SKIPPED" in summary.warnings[0] and not summary.clean
