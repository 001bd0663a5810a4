"""What flametune itself costs, on small and large inputs."""

import asyncio
import gc
import itertools
import json
import random
import resource
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import msgspec
from stock import MOONCAKE

from flametune.engine.measure.events import Tick
from flametune.engine.measure.recording import Recorder, load_recording
from flametune.engine.schedule.cost import Cost
from flametune.engine.schedule.scheduler import Scheduler
from flametune.engine.schedule.ticket import Ticket
from flametune.engine.schedule.tree import BLOCK_BYTES, block_keys
from flametune.tui.replay import Replay
from harness import FLAMETUNE, data_file, say, timed

RECORDING = Path(__file__).parents[1] / "tests/fixtures/run-1.jsonl"


async def placement() -> None:
    """Choosing a request and its shard, and booking it: 64 shards, a system prompt, four questions a document."""
    numbers = itertools.count()
    for waiting in (1000, 10_000, 100_000):
        scheduler, draw = Scheduler(64, Cost(4e-5, 2e-3)), random.Random(1)
        for shard in range(64):
            scheduler.shard_up(shard, 200_000)

        def arrive() -> None:
            document = draw.randrange(waiting // 4)  # noqa: B023
            prompt = b"s" * 8 * BLOCK_BYTES + document.to_bytes(BLOCK_BYTES) * (20 + document % 100)
            scheduler.add(Ticket(next(numbers), block_keys(prompt), len(prompt) / BLOCK_BYTES + 0.3, 48, 0))  # noqa: B023

        while scheduler.waiting < waiting:
            arrive()
        gc.collect()
        running, costs = [], []
        while len(costs) < 5000:
            began = time.perf_counter()
            if ticket := next(scheduler.release(0), None):
                costs.append((time.perf_counter() - began) * 1e6)
                running.append(ticket)
                arrive()
            else:
                scheduler.started(running[0], 0)
                scheduler.finish(running.pop(0))
        say(
            "placement", waiting=waiting, mean_us=statistics.fmean(costs), p99_us=statistics.quantiles(costs, n=100)[98]
        )


async def inspect() -> None:
    """Time and peak memory, on the Mooncake file and on traces made of shifted copies of it."""
    rows = [json.loads(line) for line in Path(data_file(MOONCAKE)).read_text().splitlines()]
    with tempfile.TemporaryDirectory() as folder:
        for count in (len(rows), 100_000, 1_000_000):
            with Path(folder, "trace.jsonl").open("wb") as file:
                for number in range(count):
                    copy, at = divmod(number, len(rows))
                    file.write(
                        msgspec.json.encode(
                            rows[at] | {"hash_ids": [one + copy * 10**6 for one in rows[at]["hash_ids"]]}
                        )
                        + b"\n"
                    )
            seconds, text = await timed(
                FLAMETUNE, "inspect", "reuse", f"--set=file={file.name}", "--set=max_model_len=262144", "--json"
            )
            found, peak = json.loads(text), resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
            say(
                "inspect",
                rows=count,
                seconds=seconds,
                peak_mb=peak // 1024,
                reusable=found["reusable_tokens"] / found["prompt_tokens"],
            )


async def replay() -> None:
    """A recording of 30 minutes, made by repeating a short one."""
    events = load_recording(RECORDING).events
    start = next(at for at, event in enumerate(events) if event.__class__.__name__ == "Began")
    span = events[-1].t - events[start].t + 0.1
    for shards in (2, 64):
        with tempfile.TemporaryDirectory() as folder:
            recorder = Recorder(path := Path(folder, "long.jsonl"), "run", print)
            for lap in range(int(1800 / span) + 1):
                for event in events[start if lap else 0 :]:
                    more = {"shards": event.shards * (shards // 2)} if isinstance(event, Tick) else {}
                    recorder.write(msgspec.structs.replace(event, t=event.t + lap * span, **more))
            recorder.close()
            opened = await asyncio.to_thread(first_frame, "replay", str(path))
            app = Replay(load_recording(path).events)
            async with app.run_test(size=(160, 48)):
                app.action_seek(1e9)
                began = time.perf_counter()
                app.action_seek(-10)
                say("replay", shards=shards, first_frame_s=opened, seek_ms=(time.perf_counter() - began) * 1000)


async def commands() -> None:
    for arguments in (
        ["--help"],
        ["presets"],
        ["export", "reuse"],
        ["inspect", "tiny"],
        ["inspect", "overflow"],
        ["replay", str(RECORDING), "--json"],
    ):
        say(" ".join(arguments[:2]), seconds=min([(await timed(FLAMETUNE, *arguments))[0] for _ in range(2)]))
    say("first frame", seconds=statistics.median(first_frame("--set=device=emulated") for _ in range(3)))


def first_frame(*arguments: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        tmux, began = ["tmux", "-S", f"{folder}/tmux"], time.perf_counter()
        subprocess.run([*tmux, "new", "-d", "-x160", "-y48", FLAMETUNE, *arguments], check=True)
        while (
            b"Throughput" not in subprocess.run([*tmux, "capture-pane", "-p"], capture_output=True, check=True).stdout
        ):
            time.sleep(0.02)
        seconds = time.perf_counter() - began
        subprocess.run([*tmux, "kill-server"], check=True)
    return round(seconds, 3)
