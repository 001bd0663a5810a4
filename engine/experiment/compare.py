"""Compares two settings by cold bursts in pairs."""

from typing import Literal

from msgspec import structs

from flametune.engine.errors import RunError
from flametune.engine.experiment.burst import run_burst
from flametune.engine.experiment.rig import Rig
from flametune.engine.measure.events import Compared, Noted
from flametune.engine.measure.judge import judge
from flametune.engine.measure.objectives import Objective, choose_objective, is_paced
from flametune.engine.measure.results import Comparison, Pair, Summary
from flametune.engine.settings.schema import Step

# On a card, vLLM measures the room for KV anew at each start.
KV_TOLERANCE = 0.02
UNEQUAL_KV = "The arms have different KV capacities."
PACED_THROUGHPUT = "While a pool keeps up with these arrivals, its throughput is only their rate; read the latency."

Arm = Literal["a", "b"]


async def run_pairs(
    rig: Rig,
    a: Step,
    b: Step,
    pairs: int,
    min_ratio: float | None = None,
    *,
    objective: str | None = None,
    first_draw: int = 0,
) -> Comparison:
    """Each pair has its own draw of the traffic, and the order alternates so that a drift favours neither arm."""
    judged_by = choose_objective(objective, a.settings, b.settings)
    found = planned = await _plan(rig, a, b, judged_by, pairs=pairs, min_ratio=min_ratio)
    rig.tell(Compared(planned))
    arms: dict[Arm, Step] = {"a": a, "b": b}
    spoiled = 0
    while (done := len(found.pairs)) < pairs:
        order: tuple[Arm, Arm] = ("b", "a") if done % 2 else ("a", "b")
        bursts, capacities = {}, []
        for arm in order:
            bursts[arm] = await _run_arm(rig, arm, arms[arm], draw=first_draw + done)
            capacities.append(rig.pool.describe().kv_tokens)
        if not (bursts["a"].clean and bursts["b"].clean):
            spoiled += 1
            if spoiled > pairs:
                raise RunError(f"Faults or knob changes spoiled {spoiled} pairs, so there is no verdict.")
            rig.tell(Noted("A fault or a knob change spoiled this pair, so it runs again."))
            continue
        if _differ(*capacities) and UNEQUAL_KV not in planned.warnings:
            planned = structs.replace(planned, warnings=[*planned.warnings, UNEQUAL_KV])
        gain = judged_by.gain(judged_by.read(bursts["a"]), judged_by.read(bursts["b"]))
        found = judge(planned, [*found.pairs, Pair(first=order[0], ratio=gain, a=bursts["a"], b=bursts["b"])])
        rig.tell(Compared(found))
    return found


async def _plan(rig: Rig, a: Step, b: Step, objective: Objective, *, pairs: int, min_ratio: float | None) -> Comparison:
    plans = [await rig.pools.plan(arm.settings) for arm in (a, b)]
    misleading = objective.name == "throughput" and (is_paced(a.settings) or is_paced(b.settings))
    return Comparison(
        a=a.name,
        b=b.name,
        device=" and ".join(dict.fromkeys(plan.device for plan in plans)),
        emulated=any(plan.emulated for plan in plans),
        objective=objective.name,
        planned=pairs,
        min_ratio=min_ratio,
        warnings=[PACED_THROUGHPUT] if misleading else [],
    )


async def _run_arm(rig: Rig, arm: Arm, step: Step, *, draw: int) -> Summary:
    burst = await run_burst(rig, step.settings, f"{arm.upper()}: {step.name}", draw=draw)
    if burst.failed or not burst.completed:
        raise RunError(
            f"Arm {arm.upper()} completed {burst.completed} of {burst.requests} requests "
            f"({burst.failed} failed, {burst.skipped} did not fit pool.max_model_len), so there is no verdict."
        )
    return burst


def _differ(one: int | None, other: int | None) -> bool:
    return one is not None and other is not None and abs(one - other) >= KV_TOLERANCE * max(one, other)
