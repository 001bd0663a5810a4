"""The search for capacity, on queues whose behaviour is known."""

import itertools

import pytest

from flametune.engine.errors import InputError
from flametune.engine.experiment.burst import run_burst
from flametune.engine.experiment.capacity import find_capacity
from queueing import QueuePool, on, prompts


def fifty_a_second():
    return QueuePool(prefill_s=lambda _: 0.02)


def slower_when_fuller():
    return QueuePool(prefill_s=lambda _: 0.001, step_s=lambda running: 0.004 + running * 2e-5)


def capacity_of(pool, settings):
    return on(pool, lambda rig: find_capacity(rig, settings))


@pytest.mark.parametrize(
    ("make_pool", "requests", "changes"),
    [
        (fifty_a_second, 64, {"ttft_ms": 150}),
        (fifty_a_second, 256, {"ttft_ms": 2000}),
        (slower_when_fuller, 64, {"output_tokens": 256, "tpot_ms": 10}),
    ],
)
def test_a_far_longer_run_sustains_the_rate_but_not_a_tenth_more(tmp_path, make_pool, requests, changes):
    pool = make_pool()
    rate = capacity_of(pool, prompts(tmp_path, requests, **changes)).requests_per_s
    longer = prompts(tmp_path, 10 * len(pool.bursts[-1]), **changes)

    def share_met(rate):
        burst = on(make_pool(), lambda rig: run_burst(rig, longer, "long", rate=rate))
        return burst.goodput_per_s / burst.requests_per_s

    assert share_met(1.1 * rate) < 0.95 <= share_met(rate)


def test_a_growing_queue_fails_a_rate_though_every_request_still_meets_a_loose_slo(tmp_path):
    found = capacity_of(fifty_a_second(), prompts(tmp_path, 64, ttft_ms=3_600_000))
    assert 50 / 1.1 < found.requests_per_s < 50 < min(found.growing)
    assert {met for _, met in found.tried} == {1}


def test_an_slo_that_no_rate_meets_gives_no_rate(tmp_path):
    found = capacity_of(fifty_a_second(), prompts(tmp_path, 64, ttft_ms=5))
    assert found.requests_per_s is None and {met for _, met in found.tried} == {0}
    assert all(higher > lower for (higher, _), (lower, _) in itertools.pairwise(found.tried))


@pytest.mark.parametrize("backend", ["local", "http"])
def test_no_lap_repeats_what_another_sent(tmp_path, backend):
    capacity_of(pool := fifty_a_second(), prompts(tmp_path, 64, ttft_ms=500, backend=backend))
    requests = [flight.request for flight in pool.bursts[-1]]
    # A user's server may ignore a salt.
    seen = {(request.salt if backend == "local" else None, *request.prompt) for request in requests}
    assert len(seen) == len(requests) > 64


def test_capacity_needs_an_slo(tmp_path):
    with pytest.raises(InputError, match=r"\[slo\]"):
        capacity_of(fifty_a_second(), prompts(tmp_path, 8))
