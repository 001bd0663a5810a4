"""Holds one arrival rate, from cold, until the queue has settled or the pool is clearly behind."""

import math
import random
from collections.abc import Iterator
from dataclasses import dataclass

from flametune.engine import clock
from flametune.engine.experiment.publish import publish
from flametune.engine.experiment.rig import Rig
from flametune.engine.experiment.traffic import Traffic
from flametune.engine.experiment.windows import windows
from flametune.engine.measure.events import Began
from flametune.engine.measure.meter import meets
from flametune.engine.measure.results import Summary
from flametune.engine.measure.settling import MOST_STRETCHES, SHARE, Finding, Settling
from flametune.engine.pool.flight import Flight
from flametune.engine.settings.schema import Settings
from flametune.engine.workload.laps import laps
from flametune.engine.workload.request import Request

# Fewer requests would say too little about the slowest one in twenty.
STRETCH_REQUESTS = 250


@dataclass(frozen=True, kw_only=True)
class Probe:
    rate: float
    finding: Finding
    share_met: float
    summary: Summary

    @property
    def sustained(self) -> bool:
        return self.finding is Finding.SETTLED and self.share_met >= SHARE


async def run_probe(rig: Rig, settings: Settings, *, rate: float, stretch_s: float, draws: random.Random) -> Probe:
    """A stretch lasts `stretch_s` or more. It holds whole laps of the workload, so that all are alike."""
    load = await rig.workloads.get(settings)
    pool = await rig.use(settings)
    name = f"{rate:.4g} req/s"
    size = load.runnable * math.ceil(max(STRETCH_REQUESTS, rate * stretch_s) / load.runnable)
    settling, finding = Settling(size), None

    def landed(flight: Flight) -> None:
        settling.landed(met=meets(flight.outcome, settings.slo))

    def arrivals(began: float) -> Iterator[tuple[float, Request]]:
        nonlocal finding
        requests = laps(load, salted=settings.pool.backend != "http")
        for due, request in zip(_arrival_times(rate, size, draws), requests, strict=True):
            yield due, request
            late_s = max(clock.now() - began - due, 0)
            if finding := settling.sent(overdue=late_s * rate):
                return

    await pool.reset()
    traffic = Traffic(pool, landed)
    rig.tell(Began(name, MOST_STRETCHES * size, load.ceiling))
    with rig.meter.tally(pool.size, settings.slo) as tally, windows(rig, name):
        try:
            await traffic.pace(arrivals(tally.began), tally.began)
            # The slowest requests are still open, and they may yet spoil the share.
            if finding is Finding.SETTLED:
                await traffic.finish()
        finally:
            traffic.abort()
    if pool.failure:
        raise pool.failure
    assert finding, "the arrivals end only with a finding"
    summary = publish(rig, tally, name=name, kind="burst", seconds=clock.now() - tally.began)
    return Probe(rate=rate, finding=finding, share_met=settling.share_met, summary=summary)


def _arrival_times(rate: float, size: int, draws: random.Random) -> Iterator[float]:
    """Poisson arrivals, given that each stretch has exactly `size`. Chance then cannot shift the rate under test."""
    start, length = 0.0, size / rate
    while True:
        yield from sorted(start + length * draws.random() for _ in range(size))
        start += length
