"""The dashboard's cost, and what long runs and many faults leave behind."""

import asyncio
import contextlib
import json
import os
import random
import statistics
import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

import psutil

from flametune.engine.experiment.burst import run_burst
from flametune.engine.measure.events import Measured
from flametune.engine.measure.recording import load_recording
from flametune.engine.settings.knobs import KNOBS
from harness import FLAMETUNE, rig_for, say, settings, timed


@contextlib.contextmanager
def dashboard_in_tmux(*arguments: str) -> Iterator[tuple[psutil.Process, Callable[..., str], Callable[[], list]]]:
    """Yields its process, a way to call tmux, and a way to read the bursts so far."""
    with tempfile.TemporaryDirectory() as folder:
        recording = Path(folder, "recording.jsonl")

        def tmux(*words: str) -> str:
            return subprocess.run(
                ["tmux", "-S", f"{folder}/tmux", *words], capture_output=True, text=True, check=False
            ).stdout

        def bursts() -> list:
            events = load_recording(recording).events if recording.exists() else []
            return [event.summary for event in events if isinstance(event, Measured) and event.summary.kind == "burst"]

        tmux("new", "-d", "-x160", "-y48", FLAMETUNE, *arguments, "--set=device=emulated", f"--record={recording}")
        try:
            yield psutil.Process(int(tmux("display", "-p", "#{pane_pid}"))), tmux, bursts
        finally:
            tmux("kill-server")


async def dashboard() -> None:
    """Its share of a core, its effect on the measured throughput, and how soon all is gone after SIGKILL."""
    with tempfile.TemporaryDirectory() as folder:
        (preset := Path(folder, "three.toml")).write_text("[[step]]\n" * 3)
        steps = json.loads((await timed(FLAMETUNE, "run", str(preset), "--set=device=emulated", "--json"))[1])["steps"]
    headless = statistics.median(step["requests_per_s"] for step in steps)
    with dashboard_in_tmux("reuse") as (process, _, bursts):
        while not bursts():
            await asyncio.sleep(2)
        core = process.cpu_percent(20)
        drawn = statistics.median(burst.requests_per_s for burst in bursts())
        children, began = process.children(recursive=True), time.perf_counter()
        process.kill()
        while any(child.is_running() and child.status() != psutil.STATUS_ZOMBIE for child in children):
            await asyncio.sleep(0.02)
        say("dashboard", core_percent=core, throughput_ratio=drawn / headless, gone_s=time.perf_counter() - began)


async def kills() -> None:
    """Twenty kills of shards and EngineCores at seeded moments, under continuous traffic."""
    load = settings("reuse", {"documents": 100, "document_tokens": 2000, "arrival": "concurrency", "concurrency": 32})
    draw, killed, wrong, requests = random.Random(7), 0, 0, 0
    async with rig_for(load) as rig:
        pool = await rig.use(load)
        while killed < 20:
            landed: Counter[str] = Counter()
            rig.outputs = lambda _, flight, landed=landed: landed.update(
                [flight.request.id] * (not flight.outcome.error)
            )
            running = asyncio.create_task(run_burst(rig, load, "kills"))
            while not landed:
                await asyncio.sleep(0.01)
            for shard in draw.sample(pool.shards, draw.randint(1, 2)):
                await asyncio.sleep(draw.uniform(0, 1))
                if killed < 20:
                    [process] = psutil.Process(shard.link.process.pid).children()
                    draw.choice([process, *(one for one in process.children() if "EngineCore" in one.name())]).kill()
                    killed += 1
            requests += (await running).requests
            wrong += 400 - list(landed.values()).count(1)
    say(
        "kills",
        killed=killed,
        requests=requests,
        lost_or_doubled=wrong,
        left=len(psutil.Process().children(recursive=True)),
    )


async def soak() -> None:
    """Memory and file descriptors of every process, with the dashboard open and a knob toggled every few seconds."""
    minutes, draw = float(os.environ.get("SOAK_MINUTES", 30)), random.Random(3)
    with dashboard_in_tmux("reuse", "--set=documents=24", "--set=document_tokens=3000", "--set=kv_gib=8") as (
        process,
        tmux,
        bursts,
    ):
        while not bursts():
            await asyncio.sleep(2)
        began = time.monotonic()
        for sample in range(1, 7):
            while time.monotonic() - began < sample * minutes * 10:
                key = draw.choice(list(KNOBS.values())).key
                for _ in range(2):
                    tmux("send-keys", "--", key)
                    await asyncio.sleep(3)
            tree = [process, *process.children(recursive=True)]
            mb = [one.memory_full_info().uss // 2**20 for one in tree]
            say("soak", minute=sample * minutes / 6, mb=mb, descriptors=sum(one.num_fds() for one in tree))
        say("soak", bursts=len(bursts()), failed=sum(burst.failed for burst in bursts()))
