"""Compares two settings by cold bursts in pairs."""

import copy
from typing import Literal

from flametune.engine.errors import RunError
from flametune.engine.experiment.burst import run_burst
from flametune.engine.experiment.rig import Rig
from flametune.engine.measure.events import Compared, Noted
from flametune.engine.measure.results import Comparison, Pair
from flametune.engine.measure.stats import add_pair
from flametune.engine.settings.schema import Step


async def run_pairs(rig: Rig, a: Step, b: Step, pairs: int, min_ratio: float | None = None) -> Comparison:
    """The order alternates, so that a drift in the machine favours neither arm."""
    plans = [await rig.pools.plan(arm.settings) for arm in (a, b)]
    devices = " and ".join(dict.fromkeys(plan.device for plan in plans))
    comparison = Comparison(
        a=a.name,
        b=b.name,
        device=devices,
        emulated=any(plan.emulated for plan in plans),
        planned=pairs,
        min_ratio=min_ratio,
    )
    rig.tell(Compared(copy.deepcopy(comparison)))
    arms: dict[Literal["a", "b"], Step] = {"a": a, "b": b}
    spoiled = 0
    while len(comparison.pairs) < pairs:
        order = list(arms)[:: -1 if len(comparison.pairs) % 2 else 1]
        bursts, capacities = {}, set()
        for arm in order:
            burst = bursts[arm] = await run_burst(rig, arms[arm].settings, f"{arm.upper()}: {arms[arm].name}")
            capacities.add(rig.pool.describe().kv_tokens)
            if burst.failed or not burst.completed:
                raise RunError(
                    f"Arm {arm.upper()} completed {burst.completed} of {burst.requests} requests "
                    f"({burst.failed} failed, {burst.skipped} did not fit pool.max_model_len), so there is no verdict."
                )
        if bursts["a"].clean and bursts["b"].clean:
            add_pair(comparison, Pair(order[0], bursts["b"].requests_per_s / bursts["a"].requests_per_s, **bursts))
            if len(capacities - {None}) > 1:
                comparison.warnings.append("The arms have different KV capacities.")
            if bursts["a"].completed != bursts["b"].completed:
                comparison.warnings.append("The arms ran different requests.")
            rig.tell(Compared(copy.deepcopy(comparison)))
        elif (spoiled := spoiled + 1) > pairs:
            raise RunError(f"Faults or knob changes spoiled {spoiled} pairs, so there is no verdict.")
        else:
            rig.tell(Noted("A fault or a knob change spoiled this pair, so it runs again."))
    return comparison
