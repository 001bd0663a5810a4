"""A turn leaves its delay after the turn before has ended."""

import asyncio
from types import SimpleNamespace

import pytest

from flametune.engine import clock
from flametune.engine.experiment.traffic import Traffic
from flametune.engine.workload.request import Request

DELAY_S = 0.02


class AnsweringPool:
    """Ends each request on the loop's next turn."""

    failure = None
    meter = SimpleNamespace(left=lambda late_s: None)

    def submit(self, flight):
        asyncio.get_running_loop().call_soon(self._end, flight)

    def _end(self, flight):
        flight.outcome.ended = clock.now()
        flight.done(flight)


def session(delay_s):
    return [Request("1", "a", 1, turn="1"), Request("2", "b", 1, turn="2", after="1", delay_s=delay_s)]


@pytest.mark.parametrize("arrival", ["burst", "concurrency"])
async def test_a_turn_is_due_its_delay_after_the_last_one_ends(arrival):
    landed = []
    traffic = Traffic(AnsweringPool(), landed.append)
    requests = session(DELAY_S)
    await (traffic.burst(requests, clock.now()) if arrival == "burst" else traffic.concurrent(iter(requests), 1))
    first, second = (flight.outcome for flight in landed)
    assert second.ended >= second.due >= first.ended + DELAY_S


async def test_an_abort_drops_the_turns_that_wait():
    landed = asyncio.Queue()
    traffic = Traffic(AnsweringPool(), landed.put_nowait)
    await traffic.pace(((0, request) for request in session(3600)), clock.now())
    await landed.get()
    traffic.abort()
    await traffic.finish()
    assert landed.empty()
