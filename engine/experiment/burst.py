"""Runs a workload once, from cold."""

import asyncio
import contextlib
import itertools

from flametune.engine.experiment.publish import publish
from flametune.engine.experiment.rig import Rig
from flametune.engine.experiment.traffic import Traffic, make_ahead
from flametune.engine.experiment.windows import windows
from flametune.engine.measure.events import Began
from flametune.engine.measure.results import Summary
from flametune.engine.settings.schema import Settings


async def run_burst(
    rig: Rig, settings: Settings, name: str, *, draw: int = 0, rate: float | None = None, within_s: float | None = None
) -> Summary:
    """Each `draw` gives other traffic of the same kind, and a `rate` makes its arrivals Poisson ones.

    After `within_s` the burst is aborted with TimeoutError.
    """
    load = await rig.workloads.get(settings, draw)
    pool = await rig.use(settings)
    await rig.warm_up.ensure(pool, load, settings)
    mode = "poisson" if rate else load.settings.arrival
    arrivals = load.arrivals(rate)
    ahead = await asyncio.to_thread(make_ahead, arrivals, None if mode == "burst" else 1)
    arrivals = itertools.chain(ahead, arrivals)
    await pool.reset()
    traffic = Traffic(pool, lambda flight: rig.outputs(name, flight) if rig.outputs else None)
    rig.tell(Began(name, load.runnable, load.ceiling))
    with (
        rig.meter.tally(pool.size, rig.settings.slo) as tally,
        contextlib.nullcontext() if mode == "burst" else windows(rig, name),
    ):
        try:
            async with asyncio.timeout(within_s):
                if mode == "burst":
                    await traffic.burst([request for _, request in arrivals], tally.began)
                elif mode == "concurrency":
                    await traffic.concurrent((request for _, request in arrivals), load.settings.concurrency)
                else:
                    await traffic.pace(arrivals, tally.began)
                    await traffic.finish()
        finally:
            traffic.abort()
    return publish(rig, tally, name=name, kind="burst", seconds=tally.last - tally.began, skipped=load.skipped)
