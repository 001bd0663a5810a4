"""What the benchmarks share: paired rows, their printing, and the processes around them."""

import asyncio
import contextlib
import json
import os
import shlex
import socket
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
from flametune.engine.measure.results import Comparison
from flametune.engine.settings.overrides import override
from flametune.engine.settings.schema import Settings, Step
from flametune.engine.variables import PRIVATE

Overrides = dict[str, Any]
BIN = Path(sys.executable).parent
FLAMETUNE = str(BIN / "flametune")
EMULATED = {**os.environ, **PRIVATE, "FLAMETUNE_DEVICE": "emulated", "PATH": f"{BIN}:{os.environ['PATH']}"}
STANDALONE = {"backend": "standalone"}
PAIRS = int(os.environ.get("PAIRS", 5))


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


async def row(rig: Rig, name: str, a: Settings, b: Settings, pairs: int = PAIRS) -> Comparison:
    found = await run_pairs(rig, Step("a", a), Step("b", b), pairs)
    figures = {
        key: [
            round(one.a or 0, 2),
            round(one.b or 0, 2),
            one.ratio and round(one.ratio, 3),
            [round(end, 3) for end in one.interval or ()],
        ]
        for key in ("requests_per_s", "goodput_per_s", "ttft_mean_ms", "ttft_p50_ms", "ttft_p99_ms", "latency_p99_ms")
        if (one := found.figures.get(key))
    }
    last = found.pairs[-1]
    bounded = b.workload.arrival == "burst" and not b.workload.file and last.b.emulated and b.pool.backend != "http"
    limit = await device_limit_s(rig, b) / last.b.seconds if bounded else None
    say(
        name,
        pairs=[round(pair.ratio, 4) for pair in found.pairs],
        verdict=found.verdict,
        **figures,
        reuse=[burst.reuse and round(burst.reuse, 3) for burst in (last.a, last.b)],
        wire_bytes=[last.a.wire_bytes, last.b.wire_bytes],
        share_of_limit=limit and round(limit, 3),
        warnings=found.warnings,
    )
    return found


async def device_limit_s(rig: Rig, used: Settings) -> float:
    """The least time that the cards need: each shared prefix computed once, no step overhead and no idling."""
    load, plan = await rig.workloads.get(used), await rig.pools.plan(used)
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


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as spare:
        return int(spare.getsockname()[1])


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
