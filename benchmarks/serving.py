"""Through HTTP: `flametune serve`, other projects' clients, and our own load generator."""

import asyncio
import contextlib
import json
import shutil
import statistics
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import aiohttp

from flametune.engine.experiment.burst import run_burst
from flametune.engine.model.shape import LLAMA, SMALL_MODEL
from flametune.engine.pool.stock import free_port
from harness import BIN, FLAMETUNE, STANDALONE, rig_for, running, say, settings, timed


@contextlib.contextmanager
def served(preset: str) -> Iterator[dict[str, object]]:
    url = f"http://127.0.0.1:{(port := free_port())}"
    with running(
        FLAMETUNE, "serve", preset, "--set=device=emulated", "--headless", f"--port={port}", health=f"{url}/health"
    ):
        yield {"backend": "http", "urls": [url]}


async def bench_serve(url: str, *options: str) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        await timed(
            str(BIN / "vllm"), "bench", "serve", f"--base-url={url}", f"--model={LLAMA}", f"--tokenizer={SMALL_MODEL}",
            "--ignore-eos", "--temperature=0", "--save-result", f"--result-filename={folder}/result.json", *options,
        )  # fmt: skip
        result = json.loads(Path(folder, "result.json").read_text())
    return {name: result[name] for name in ("completed", "failed", "request_throughput")}


async def clients() -> None:
    """Other projects' clients against `flametune serve`, and 1,000 streams at once."""
    with served("reuse") as ours:
        [url] = ours["urls"]
        async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
            flowing = most = 0

            async def stream(number: int) -> bool:
                nonlocal flowing, most
                body = {"prompt": f"stream {number}", "max_tokens": 300, "stream": True}
                async with session.post(f"{url}/v1/completions", json=body) as response:
                    await response.content.readline()
                    most = max(most, flowing := flowing + 1)
                    whole = (await response.read()).endswith(b"[DONE]\n\n")
                    flowing -= 1
                    return whole

            say("open streams", whole=sum(await asyncio.gather(*map(stream, range(1000)))), most_at_once=most)
        say("vllm bench serve", **await bench_serve(url, "--num-prompts=100"))
        if guidellm := shutil.which("guidellm"):
            with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
                for route in ("/v1/completions", "/v1/chat/completions"):
                    await timed(
                        guidellm, "run", f"--backend=kind=openai_http,target={url},request_format={route}",
                        "--profile=kind=concurrent,streams=4", "--constraint=kind=max_requests,count=20",
                        f"--tokenizer=kind=huggingface_auto,model={SMALL_MODEL}", "--output=kind=json,path=result.json",
                        "--data=kind=synthetic_text,prompt_tokens=200,output_tokens=16",
                    )  # fmt: skip
                    [result] = json.loads(Path("result.json").read_text())["benchmarks"]
                    say(f"guidellm {route}", **result["metrics"]["request_totals"])


async def client_check() -> None:
    """Our client and `vllm bench serve` on the same stock server: ours must not be the slower one."""
    short = settings("short", STANDALONE, {"shards": 1, "documents": 2000})
    async with rig_for(short) as rig:
        ours = [(await run_burst(rig, short, "ours")).requests_per_s for _ in range(2)]
        await rig.pool.reset()
        theirs = await bench_serve(
            rig.pool.shards[0].client.url, "--num-prompts=2000", "--random-input-len=64", "--random-output-len=16"
        )
        say("client check", ours=ours, vllm_bench_serve=theirs)


async def generator() -> None:
    """How late requests reach a server that answers at once, at 1,000 a second."""
    url = f"http://127.0.0.1:{(port := free_port())}"
    with running(sys.executable, str(Path(__file__).with_name("sink.py")), str(port), health=f"{url}/v1/models"):
        load = settings(
            "short",
            {"backend": "http", "urls": [url], "cold": "salt", "documents": 10_000, "arrival": "poisson", "rate": 1000},
        )
        async with rig_for(load) as rig:
            dues: list[float] = []
            rig.outputs = lambda _, flight: dues.append(float(flight.outcome.text) - flight.outcome.due)
            burst = await run_burst(rig, load, "paced")
    reached = statistics.quantiles(dues, n=100)
    say(
        "generator", left_p99_ms=burst.late_ms.p99, reached_p50_ms=1000 * reached[49], reached_p99_ms=1000 * reached[98]
    )
