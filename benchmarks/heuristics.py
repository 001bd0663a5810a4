"""What each scheduling heuristic is worth: the same traffic in virtual time, with that one switched off.

The variables SEEDS (a count) and WORKLOADS (names, with semicolons between) narrow or widen a run.
"""

import contextlib
import functools
import math
import os
import statistics
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any
from unittest import mock

import numpy as np
from scheduling import MOONCAKE

from flametune.engine.model.shape import GIB, SMALL_MODEL
from flametune.engine.model.tokenizer import Text, Tokenizer
from flametune.engine.schedule.pinning import Pinning
from flametune.engine.schedule.policy import Policy
from flametune.engine.settings.knobs import Tuning
from flametune.engine.settings.schema import Settings, Slo
from flametune.engine.workload.source import Workload
from harness import Overrides, data_file, say, settings
from simulated_engine import CARD, CONTEXT, KV_BYTES_PER_TOKEN, SHAPE
from simulation import Call, Simulation, Timing, new_scheduler

SEEDS = range(1, 1 + int(os.environ.get("SEEDS", 3)))
SHARDS = (2, 4)
TRACE_ROWS = 300
Figures = dict[str, float]
LOWER_IS_BETTER = ("ttft_mean", "ttft_p99")

# A preset and changes to it, sized for two shards.
WORKLOADS: dict[str, tuple[str, Overrides]] = {
    "overflow": ("overflow", {}),
    "reuse": ("reuse", {}),
    "no-reuse": ("no-reuse", {}),
    "mixed lengths": (
        "no-reuse",
        {"documents": 128, "document_tokens": 200, "document_tokens_max": 28_000, "output_tokens_max": 400},
    ),
    "system prompt": (
        "no-reuse",
        {"documents": 300, "system_tokens": 6000, "document_tokens": 300, "arrival": "poisson", "rate": 150},
    ),
    "rag": ("rag", {}),
    "chat": ("chat", {"documents": 64}),
    "agents": ("agents", {"documents": 32}),
    "overload": ("rag", {"documents": 400, "questions": 1, "popularity": 0, "rate": 45, "tpot_ms": 1000}),
    "overflow, overdue": ("overflow", {"max_wait_s": 1}),
    "mooncake": ("reuse", {"arrival": "trace", "speed": 4, "ttft_ms": 2000}),
}

# What to patch, below flametune.engine.schedule, to switch each heuristic off.
SWITCHES: dict[str, dict[str, Any]] = {
    "end-of-burst plan": {"burst_end.PLANNED_AT_MOST": 0},
    "hot prefixes": {"placement.HOT_ARRIVALS": math.inf},
    "smaller window under a deadline": {"admission.SMALLEST_SCALE": 1.0},
    "yielding after a missed deadline": {"backlog.LATE_HANDICAP": 1},
    "overdue credit": {"order.Order._engine_time": lambda *_: 0.0},
    "decode work in placement": {"placement.Placement._decode_work": lambda *_: 0.0},
    "copying a prefix off a busy shard": {"placement.RECOMPUTE_PRICE": 1e9},
}


@dataclass
class Trial:
    """One workload at one size and seed, ready to be played many times."""

    used: Settings
    shards: int
    calls: list[Call]

    def play(self, policy: Policy, tuning: Tuning) -> Figures:
        load, slo, kv_gib = self.used.workload, self.used.slo, self.used.pool.kv_gib
        kv_bytes = int(kv_gib * GIB) if kv_gib else CARD.kv_bytes(SHAPE)
        deadline_s = slo.ttft_ms and slo.ttft_ms / 1000
        simulation = Simulation(policy, self.shards, kv_bytes // KV_BYTES_PER_TOKEN, tuning, deadline_s)
        return figures(simulation.run(self.calls, load.concurrency if load.arrival == "concurrency" else None), slo)

    def play_without(self, patches: dict[str, Any]) -> Figures:
        with contextlib.ExitStack() as stack:
            for name, value in patches.items():
                stack.enter_context(mock.patch(f"flametune.engine.schedule.{name}", value))
            return self.play(new_scheduler(self.shards), self.used.tuning)

    def play_pinned(self) -> Figures:
        return self.play(Pinning(self.shards), Tuning())


async def heuristics() -> None:
    """Each figure is a geometric mean over the seeds; above 1, the scheduler as it is does better."""
    for name in os.environ["WORKLOADS"].split(";") if "WORKLOADS" in os.environ else WORKLOADS:
        for shards in SHARDS:
            trials = [make_trial(name, shards, seed) for seed in SEEDS]
            whole = [trial.play_without({}) for trial in trials]
            opponents: dict[str, Callable[[Trial], Figures]] = {"pinned reference": Trial.play_pinned}
            for heuristic, patches in SWITCHES.items():
                if trials[0].used.slo or "deadline" not in heuristic:
                    opponents[heuristic] = functools.partial(Trial.play_without, patches=patches)
            for opponent, play in opponents.items():
                say(opponent, workload=name, shards=shards, **gains(whole, [play(trial) for trial in trials]))


def make_trial(name: str, shards: int, seed: int) -> Trial:
    preset, changes = WORKLOADS[name]
    load, scale = settings(preset, changes).workload, shards // 2
    sized: Overrides = {key: getattr(load, key) * scale for key in ("documents", "rate", "concurrency", "speed")}
    if load.arrival == "trace":
        # A seed picks the stretch of the trace, counting from its end, which is where prefixes are reused.
        rows = TRACE_ROWS * scale
        sized = {"file": data_file(MOONCAKE), "offset": -seed * rows, "limit": rows, "speed": sized["speed"]}
    used = settings(preset, changes, sized, {"seed": seed})
    return Trial(used, shards, make_calls(Workload(used.workload, CONTEXT, SHAPE.vocabulary, tokenizer)))


def make_calls(workload: Workload) -> list[Call]:
    """The calls that open a conversation, with its later turns chained behind each."""
    calls, turns = [], {}
    for due, request in workload.arrivals():
        prompt = request.made()
        text = prompt.encode() if isinstance(prompt, str) else None
        tokens = tokenizer().encode([Text(prompt)])[0] if text else prompt
        call = turns[request.turn] = Call(tokens, request.max_tokens, due, text, document=request.document)
        if request.after is None:
            calls.append(call)
        else:
            turns[request.after].then = call
    return calls


@functools.cache
def tokenizer() -> Tokenizer:
    return Tokenizer(SMALL_MODEL)


def figures(timings: list[Timing], slo: Slo) -> Figures:
    seconds = max(timing.ended for timing in timings)
    firsts = [timing.first - timing.ticket.arrived for timing in timings]
    found = {
        "throughput": len(timings) / seconds,
        "ttft_mean": statistics.fmean(firsts),
        "ttft_p99": float(np.percentile(firsts, 99)),
    }
    if slo:
        found["goodput"] = sum(meets(timing, slo) for timing in timings) / seconds
    return found


def meets(timing: Timing, slo: Slo) -> bool:
    first_ms = 1000 * (timing.first - timing.ticket.arrived)
    per_token_ms = 1000 * (timing.ended - timing.first) / max(timing.call.output_tokens - 1, 1)
    return first_ms <= (slo.ttft_ms or math.inf) and per_token_ms <= (slo.tpot_ms or math.inf)


def gains(ours: list[Figures], theirs: list[Figures]) -> dict[str, list[float]]:
    """For each figure, how many times better ours is: the mean, then the worst and the best seed."""
    found = {}
    for figure in ours[0]:
        sign = -1 if figure in LOWER_IS_BETTER else 1
        ratios = [(one[figure] / other[figure]) ** sign for one, other in zip(ours, theirs, strict=True)]
        found[figure] = [round(ratio, 3) for ratio in (statistics.geometric_mean(ratios), min(ratios), max(ratios))]
    return found
