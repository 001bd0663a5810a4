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
    assert (found.ratio, found.verdict, contrast(a, b, more_is_better=False).verdict) == (
        pytest.approx(stats.gmean(b) / stats.gmean(a)),
        "b",
        "a",
    )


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


def test_the_ratio_lies_inside_its_interval():
    found = contrast([1] * 20, [0.99] * 11 + [1.2] * 9)
    assert found.interval[0] < found.ratio < found.interval[1]
    assert found.ratio == pytest.approx(found.b / found.a) == pytest.approx((0.99**11 * 1.2**9) ** (1 / 20))


def summary_of(outcomes, shards=2):
    tally = Tally(shards, Slo(), began=0)
    for outcome in outcomes:
        tally.add(outcome)
    labels = {"name": "", "kind": "burst", "device": "cpu", "emulated": False, "tuning": {}, "cold": ""}
    return tally.summary(seconds=2, skipped=0, embedded=False, **labels)


def test_a_step_has_p95_and_its_output_rate():
    summary = summary_of(Outcome(0, ms / 1000, ms / 1000, output_tokens=4) for ms in range(1, 102))
    assert (summary.ttft_ms.p95, summary.latency_ms.p95, summary.output_tokens_per_s) == (96, 96, 202)


@pytest.mark.parametrize(
    ("shards", "lopsided"),
    [
        ([(40, 100), (0, 100)], True),
        ([(20, 100), (20, 100), (3, 100)], True),
        ([(24, 100), (16, 100)], False),
        ([(6, 100), (0, 100)], False),
        ([(40, 100), (2, 2000)], False),
    ],
)
def test_a_shard_that_got_far_less_of_much_work_is_flagged(shards, lopsided):
    outcomes = [
        Outcome(0, 1, 1, shard=shard, prompt_tokens=tokens)
        for shard, (count, tokens) in enumerate(shards)
        for _ in range(count)
    ]
    assert any("lopsided" in warning for warning in summary_of(outcomes, len(shards)).warnings) == lopsided
