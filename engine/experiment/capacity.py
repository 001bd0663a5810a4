"""Finds an arrival rate that the pool sustains within the SLO, close below the highest one."""

import math
import random
from collections.abc import Sequence

from flametune.engine.errors import InputError, RunError
from flametune.engine.experiment.burst import run_burst
from flametune.engine.experiment.probe import Probe, run_probe
from flametune.engine.experiment.rig import Rig
from flametune.engine.measure.events import Concluded
from flametune.engine.measure.results import Capacity, Summary
from flametune.engine.measure.settling import SHARE, Finding
from flametune.engine.settings.overrides import override
from flametune.engine.settings.schema import Settings

# Bisection stops when the rates that pass and fail are this close.
PRECISION = 1.03
# The answer is this far below the edge. There, a rate holds in only every other run, and a long run has
# heavier spells than a probe.
MARGIN = 1.085
# Until the edge lies between two rates, the step grows by this factor each time.
STRIDE = 1.25
# Below this share of a burst's throughput, requests hardly ever meet, and a lower rate cannot help.
LOWEST_LOAD = 1 / 16
SHORTEST_STRETCH_S = 2
# A queue needs several times a request's own time to settle.
DECODES_PER_STRETCH = 3


def require_slo(settings: Settings) -> None:
    if not settings.slo:
        raise InputError("Capacity needs a limit under [slo], such as --set slo.ttft_ms=2000.")


async def find_capacity(rig: Rig, settings: Settings) -> Capacity:
    require_slo(settings)
    flat_out = await run_burst(rig, override(settings, {"workload.arrival": "burst"}), "flat out")
    if not flat_out.completed:
        raise RunError("No request completed, so there is no capacity to find.")
    draws, stretch_s = random.Random(settings.workload.seed), _stretch_s(flat_out)
    probes: list[Probe] = []

    async def probe(rate: float) -> Probe:
        probes.append(await run_probe(rig, settings, rate=float(f"{rate:.4g}"), stretch_s=stretch_s, draws=draws))
        return probes[-1]

    rate, answer = flat_out.requests_per_s, None
    while rate >= flat_out.requests_per_s * LOWEST_LOAD:
        await probe(rate)
        passes, fails = _bracket(probes)
        if fails <= passes * PRECISION:
            last = await probe(math.sqrt(passes * fails) / MARGIN)
            if last.sustained:
                answer = last
                break
        rate = _next_rate(probes)

    found = Capacity(
        device=flat_out.device,
        emulated=flat_out.emulated,
        requests_per_s=answer.rate if answer else None,
        share=SHARE,
        tried=[(one.rate, round(one.share_met, 4)) for one in probes],
        growing=[one.rate for one in probes if one.finding is Finding.GROWING],
        warnings=_warnings(flat_out, probes),
    )
    rig.tell(Concluded(capacity=found))
    return found


def _stretch_s(flat_out: Summary) -> float:
    decode_ms = (flat_out.latency_ms.mean or 0) - (flat_out.ttft_ms.mean or 0)
    return max(SHORTEST_STRETCH_S, DECODES_PER_STRETCH * decode_ms / 1000)


def _bracket(probes: Sequence[Probe]) -> tuple[float, float]:
    """The highest rate that passed and the lowest that failed. A pass above a failure was luck."""
    fails = min((one.rate for one in probes if not one.sustained), default=math.inf)
    passes = max((one.rate for one in probes if one.sustained and one.rate < fails), default=0)
    return passes, fails


def _next_rate(probes: Sequence[Probe]) -> float:
    passes, fails = _bracket(probes)
    step = min(STRIDE ** len(probes), 2)
    if not passes:
        return fails / step
    return passes * step if fails == math.inf else math.sqrt(passes * fails)


def _warnings(flat_out: Summary, probes: Sequence[Probe]) -> list[str]:
    """Those of the rate that set the edge matter most: a fault or a slow load generator there makes it too low."""
    _, fails = _bracket(probes)
    deciding = [one for one in probes if one.rate == fails or one is probes[-1]]
    at_rates = [f"At {one.summary.name}: {warning}" for one in deciding for warning in one.summary.warnings]
    return [*flat_out.warnings, *at_rates]
