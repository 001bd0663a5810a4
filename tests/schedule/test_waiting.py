"""The bound on waiting, against vLLM's own scheduler in virtual time."""

import random

import numpy as np
import pytest

from flametune.engine.settings.knobs import KNOBS, Tuning
from simulation import Call, Simulation, new_scheduler

LONG_PROMPTS_AT = 0.5


def prompt(draw, length):
    return np.random.default_rng(draw.randrange(2**32)).integers(2000, 9000, length, np.int32)


def long_prompts_among_busy_clients(tuning, shards, kv_tokens, clients, short, long, deadline_s=None):
    """Five long prompts come while clients keep sending short ones, each of which would go first.

    Returns how long the last of them waited to leave, and the bound on that.
    """
    draw, (short_tokens, short_output), (long_tokens, long_output) = random.Random(1), short, long
    longs = [Call(prompt(draw, long_tokens), long_output, LONG_PROMPTS_AT) for _ in range(5)]
    simulation = Simulation(new_scheduler(shards), shards, kv_tokens, tuning, deadline_s)

    def short_calls():
        while sum(timing.released < np.inf for timing in simulation.timings if timing.call in longs) < len(longs):
            yield Call(prompt(draw, short_tokens), short_output)

    def calls():
        yield from longs
        yield from short_calls()

    def alone(calls):
        timings = Simulation(new_scheduler(shards), shards, kv_tokens, tuning).run(calls)
        return max(timing.ended for timing in timings)

    # No more than one request of each client can be ahead of the long prompts.
    ahead = [Call(prompt(draw, short_tokens), short_output) for _ in range(clients)]
    needed = alone(ahead + [Call(call.tokens, long_output) for call in longs])
    bound = tuning.max_wait_s + 2 * needed + alone(ahead[:1])
    timings = simulation.run(calls(), len(longs) + clients, until=LONG_PROMPTS_AT + 2 * bound)
    return max(timing.released for timing in timings if timing.call in longs) - LONG_PROMPTS_AT, bound


def test_long_prompts_leave_in_time_when_few_requests_may_run():
    tuning = Tuning(max_seqs=16, max_wait_s=2)
    waited, bound = long_prompts_among_busy_clients(tuning, 1, 10**6, 128, short=(64, 50), long=(28_000, 16))
    assert tuning.max_wait_s <= waited <= bound


@pytest.mark.parametrize("seed", [*range(30), 45, 64, 144])
def test_the_bound_holds_under_every_knob(seed):
    """The last seeds draw a long batch window, or small batches that run one at a time."""
    draw = random.Random(seed)
    knobs = {name: draw.choice(knob.stops) for name, knob in KNOBS.items()} | {
        "order": "cache",
        "max_wait_s": draw.choice([0, 0.5]),
        "max_seqs": draw.choice([1, 4, 16, None]),
        "token_budget": draw.choice([16, 256, 2048, None]),
        "batch_window_ms": draw.choice([0, 2, 200]),
    }
    waited, bound = long_prompts_among_busy_clients(
        Tuning(**knobs),
        shards=draw.choice([1, 2]),
        kv_tokens=draw.choice([10_000, 10**6]),
        clients=draw.choice([16, 64]),
        short=(draw.choice([16, 500]), draw.choice([1, 10, 40])),
        long=(draw.choice([2000, 8000]), draw.choice([1, 40])),
        deadline_s=draw.choice([None, 0.2]),
    )
    assert waited <= bound


def test_a_request_pays_the_batch_window_once_and_not_for_each_request_before_it():
    tuning, draw = Tuning(max_seqs=1, batch_window_ms=2000), random.Random(1)
    timings = Simulation(new_scheduler(1), 1, 10**5, tuning).run([Call(prompt(draw, 64), 8) for _ in range(12)])
    assert 2 < max(timing.ended for timing in timings) < 3
