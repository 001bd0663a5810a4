"""Finds the highest arrival rate at which the requests still meet the SLO."""

import math

from flametune.engine.errors import RunError
from flametune.engine.experiment.burst import run_burst
from flametune.engine.experiment.rig import Rig
from flametune.engine.measure.events import Concluded
from flametune.engine.measure.results import Capacity
from flametune.engine.settings.overrides import override
from flametune.engine.settings.schema import Settings

SHARE = 0.95
# Bisection stops when the rates that pass and fail are this close.
PRECISION = 1.05
# Below this share of the pool's top speed, requests hardly ever meet, and a lower rate cannot help.
LOWEST_LOAD = 1 / 16


async def find_capacity(rig: Rig, settings: Settings) -> Capacity:
    """No rate above a burst's throughput can be kept up, so that is where the search starts."""
    flat_out = await run_burst(rig, override(settings, {"workload.arrival": "burst"}), "flat out")
    if not flat_out.completed:
        raise RunError("No request completed, so there is no capacity to find.")
    top = rate = flat_out.requests_per_s
    passes, fails, tried = 0.0, math.inf, []
    while passes * PRECISION < min(fails, top) and rate >= top * LOWEST_LOAD:
        burst = await run_burst(rig, settings, f"{rate:.4g} req/s", rate=rate)
        met = (burst.goodput_per_s or 0) * burst.seconds / (burst.completed + burst.failed)
        tried.append((round(rate, 3), round(met, 4)))
        passes, fails = (rate, fails) if met >= SHARE - 1e-6 else (passes, rate)
        rate = math.sqrt(passes * fails) if passes else rate / 2
    warnings = list(flat_out.warnings)
    if passes == top:
        warnings.append("The SLO held at the pool's top speed; a longer workload would let a queue build up.")
    found = Capacity(
        device=flat_out.device,
        emulated=flat_out.emulated,
        requests_per_s=round(passes, 3) or None,
        share=SHARE,
        tried=tried,
        warnings=warnings,
    )
    rig.tell(Concluded(capacity=found))
    return found
