"""The same burst through each interface, from a cold start to its result."""

import asyncio
import json
import sys
import time

from endurance import dashboard_in_tmux
from serving import served

from flametune.engine.experiment.burst import run_burst
from harness import FLAMETUNE, rig_for, say, settings, timed

INPUTS = {
    "small": {"documents": 2, "questions": 3, "document_tokens": 700, "seed": 51},
    "large": {"documents": 300, "questions": 6, "document_tokens": 3500, "output_tokens": 12, "seed": 52},
}
SCRIPT = """
import asyncio, json, sys
from flametune.engine import api
[step] = asyncio.run(api.run(api.load_preset("reuse", json.loads(sys.argv[1]))))
print(step.seconds)
"""


async def interfaces() -> None:
    for size, change in INPUTS.items():
        sets = [f"--set={key}={value}" for key, value in change.items()]
        total, text = await timed(FLAMETUNE, "run", "reuse", "--set=device=emulated", *sets, "--json")
        say(f"command line, {size}", total_s=total, burst_s=json.loads(text)["steps"][0]["seconds"])

        total, text = await timed(sys.executable, "-c", SCRIPT, json.dumps(change | {"device": "emulated"}))
        say(f"Python, {size}", total_s=total, burst_s=float(text))

        began = time.perf_counter()
        with dashboard_in_tmux("reuse", *sets) as (_, _, bursts):
            while not bursts():
                await asyncio.sleep(0.3)
            say(f"dashboard, {size}", total_s=time.perf_counter() - began, burst_s=bursts()[0].seconds)

        began = time.perf_counter()
        with served("reuse") as ours:
            started, load = time.perf_counter() - began, settings("reuse", change, ours)
            async with rig_for(load) as rig:
                burst = await run_burst(rig, load, "http")
        say(f"HTTP, {size}", total_s=started + burst.seconds, burst_s=burst.seconds)
