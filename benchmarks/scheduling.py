"""The study's bursts and knobs, and the scheduler over stock servers."""

import contextlib
import shlex

from flametune.engine import api
from flametune.engine.experiment.burst import run_burst
from flametune.engine.experiment.export import FIRST_PORT, export_commands
from flametune.engine.pool.stock import free_port
from flametune.engine.settings.schema import Preset
from harness import STANDALONE, Overrides, rig_for, row, running, say, settings


async def study() -> None:
    """The study's own comparison: the embedded pool against standalone, in five pairs."""
    async with rig_for(settings("reuse"), settings("reuse", STANDALONE)) as rig:
        for name, change in {"no-reuse": {"questions": 1}, "reuse": {}}.items():
            await row(rig, name, settings("reuse", change, STANDALONE), settings("reuse", change), 5)


async def study_knobs(back_end: Overrides) -> None:
    """What each of the study's knobs is worth on one back end."""
    for step in await api.run(api.load_preset("study", {"device": "emulated"} | back_end)):
        figures = ("requests_per_s", "reuse", "input_bytes", "wire_bytes", "compress_ms", "gc_max_ms", "gc_total_ms")
        say(step.name, **{name: getattr(step, name) for name in figures})
    async with rig_for(settings("reuse", back_end)) as rig:
        await row(rig, "affinity", settings("reuse", back_end, {"affinity": False}), settings("reuse", back_end), 3)
        # Only many requests leave enough objects behind for a full collection.
        for frozen in (False, True):
            bursts = [
                await run_burst(rig, settings("short", back_end, {"gc_freeze": frozen}), "short") for _ in range(5)
            ]
            say(f"short, gc_freeze={frozen}", gc_max_ms=[burst.gc_max_ms for burst in bursts])


async def knobs() -> None:
    """The knobs of the local pool and of standalone, and a setting against itself."""
    await study_knobs({})
    async with rig_for(settings("reuse"), pinned := settings("reuse", STANDALONE)) as rig:
        small = settings("reuse", {"documents": 16})
        await row(rig, "itself", small, small)
        await row(rig, "zlib against prefix", settings("reuse", {"documents": 16, "compression": "zlib"}), small, 2)
        await row(rig, "affinity, standalone", settings("reuse", STANDALONE, {"affinity": False}), pinned, 3)


async def over_servers() -> None:
    """The scheduler over stock servers that `export` starts, against the embedded pool."""
    embedded, urls = settings("overflow"), []
    lines = [
        line for line in export_commands(Preset(name="overflow", settings=embedded)).splitlines() if "serve /" in line
    ]
    with contextlib.ExitStack() as servers:
        for index, line in enumerate(lines):
            urls.append(f"http://127.0.0.1:{(port := free_port())}")
            words = shlex.split(line.replace(f"--port={FIRST_PORT + index}", f"--port={port}").removesuffix("&"))
            servers.enter_context(running("env", "VLLM_USE_RUST_FRONTEND=1", *words, health=f"{urls[-1]}/health"))
        scheduled = settings("overflow", {"backend": "http", "urls": urls, "scheduler": True})
        async with rig_for(embedded, scheduled) as rig:
            await row(rig, "over stock servers", embedded, scheduled, 5)
