"""What the benchmarks share: paired rows, their printing, and the processes around them."""

import asyncio
import contextlib
import json
import os
import shlex
import subprocess
import sys
import time
import urllib.request
from collections.abc import AsyncIterator, Iterator
from pathlib import Path
from typing import Any

from flametune.engine import api
from flametune.engine.devices.plugin.profiles import BANDWIDTH_SHARE, COMPUTE_SHARE, PROFILES
from flametune.engine.experiment.compare import run_pairs
from flametune.engine.experiment.rig import Rig
from flametune.engine.measure.objectives import OBJECTIVES
from flametune.engine.measure.results import Comparison, Summary
from flametune.engine.settings.overrides import override
from flametune.engine.settings.schema import Settings, Step
from flametune.engine.variables import PRIVATE

Overrides = dict[str, Any]
BIN = Path(sys.executable).parent
FLAMETUNE = str(BIN / "flametune")
EMULATED = {**os.environ, **PRIVATE, "FLAMETUNE_DEVICE": "emulated", "PATH": f"{BIN}:{os.environ['PATH']}"}
STANDALONE = {"backend": "standalone"}
PAIRS = int(os.environ.get("PAIRS", 3))
FIGURES = (
    "requests_per_s",
    "goodput_per_s",
    "ttft_mean_ms",
    "ttft_p99_ms",
    "tpot_mean_ms",
    "latency_mean_ms",
    "latency_p99_ms",
)


def say(name: str, **figures: Any) -> None:
    """One line of JSON for each result."""
    print(json.dumps({"name": name, **figures}, default=str), flush=True)


def settings(preset: str, *changes: Overrides) -> Settings:
    found = api.load_preset(preset).settings
    for change in ({"device": "emulated"} if found.pool.device == "auto" else {}, *changes):
        found = override(found, change)
    return found


@contextlib.asynccontextmanager
async def rig_for(*uses: Settings) -> AsyncIterator[Rig]:
    """Rows that differ only in their workload share their engines; each row is `flametune compare`'s own code."""
    async with Rig(uses, turns=True) as rig:
        yield rig


async def row(
    rig: Rig,
    name: str,
    a: Settings,
    b: Settings,
    pairs: int = PAIRS,
    *,
    objective: str | None = None,
    first_draw: int = 0,
    default: Summary | None = None,
    **more: Any,
) -> Comparison:
    """Each figure is A, B, B over A, and the interval. `default` is default vLLM on the first pair's traffic."""
    found = await run_pairs(rig, Step("a", a), Step("b", b), pairs, objective=objective, first_draw=first_draw)
    figures = {
        key: _rounded(one.a, one.b, one.ratio, *one.interval or ())
        for key in FIGURES
        if (one := found.figures.get(key))
    }
    first, judged_by = found.pairs[0], OBJECTIVES[found.objective]
    if default:
        more["over_default"] = judged_by.gain(judged_by.read(default), judged_by.read(first.b))
    if b.workload.arrival == "burst" and not b.workload.file and first.b.emulated and b.pool.backend != "http":
        more["share_of_limit"] = round(await device_limit_s(rig, b, first_draw) / first.b.seconds, 3)
    say(
        name,
        objective=found.objective,
        gain=_rounded(found.ratio, *found.interval or ()),
        pairs=_rounded(*(pair.ratio for pair in found.pairs)),
        verdict=found.verdict,
        **figures,
        reuse=_rounded(first.a.reuse, first.b.reuse),
        wire_bytes=[first.a.wire_bytes, first.b.wire_bytes],
        **more,
        warnings=found.warnings,
    )
    return found


def _rounded(*values: float | None) -> list[float | None]:
    return [value and round(value, 3) for value in values]


async def device_limit_s(rig: Rig, used: Settings, draw: int) -> float:
    """The least time that the cards need: each shared prefix computed once, no step overhead and no idling."""
    load, plan = await rig.workloads.get(used, draw), await rig.pools.plan(used)
    shape, card, given = plan.shape, PROFILES[used.pool.profile], used.workload
    flops, read, seen = 0.0, 0.0, set()
    for _, request in load.arrivals():
        length, outputs = request.tokens, request.max_tokens - 1
        cached = length - given.question_tokens if request.document in seen else given.system_tokens * bool(seen)
        seen.add(request.document)
        flops += (length - cached + outputs) * shape.token_flops + (length**2 - cached**2) / 2 * shape.attention_flops
        flops += request.max_tokens * 2 * shape.embedding
        read += outputs * (length + outputs / 2) * 2 * shape.kv_values
    return (flops / (COMPUTE_SHARE * card.flops) + read / (BANDWIDTH_SHARE * card.bytes_per_s)) / plan.shards


@contextlib.contextmanager
def running(*command: str, health: str | None = None) -> Iterator[subprocess.Popen[bytes]]:
    with subprocess.Popen(command, env=EMULATED, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            while health and not _answers(health):
                if process.poll() is not None:
                    raise SystemExit(f"{shlex.join(command)} exited")
                time.sleep(0.3)
            yield process
        finally:
            process.terminate()


async def timed(*command: str) -> tuple[float, str]:
    began = time.perf_counter()
    done = await asyncio.to_thread(subprocess.run, command, env=EMULATED, capture_output=True, text=True, check=False)
    if done.returncode:
        raise SystemExit(f"{shlex.join(command)} failed:\n{done.stderr[-2000:]}")
    return round(time.perf_counter() - began, 3), done.stdout


def data_file(name: str) -> str:
    """Public traces are not part of the project; docs/performance.md says where they come from."""
    path = Path(os.environ.get("FLAMETUNE_DATA", Path(__file__).parents[2] / "shared/data"), name)
    if not path.exists():
        raise FileNotFoundError(f"{path} is missing; set FLAMETUNE_DATA to its folder")
    return str(path)


def _answers(url: str) -> bool:
    with contextlib.suppress(OSError), urllib.request.urlopen(url, timeout=2):
        return True
    return False
