"""Through HTTP: `flametune serve`, other projects' clients and routers, and our own load generator."""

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
from scheduling import LIGHT

from flametune.engine.experiment.burst import run_burst
from flametune.engine.model.shape import LLAMA, SMALL_MODEL
from harness import BIN, FLAMETUNE, STANDALONE, Overrides, free_port, rig_for, row, running, say, settings, timed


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


async def http() -> None:
    """`flametune serve` against standalone, both through HTTP."""
    with served("reuse") as ours:
        async with rig_for(settings("reuse", ours), settings("reuse", STANDALONE)) as rig:
            for name, change in {
                "no-reuse": {"questions": 1},
                "reuse": {},
                "light load": LIGHT | {"documents": 6},
            }.items():
                await row(rig, f"http {name}", settings("reuse", change, STANDALONE), settings("reuse", change, ours))
    with served("overflow") as ours:
        async with rig_for(settings("overflow", ours), settings("overflow", STANDALONE)) as rig:
            await row(rig, "http overflow", settings("overflow", STANDALONE), settings("overflow", ours), 3)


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
            rig.pool.urls[0], "--num-prompts=2000", "--random-input-len=64", "--random-output-len=16"
        )
        say("client check", ours=ours, vllm_bench_serve=theirs)


@contextlib.contextmanager
def reuse_as_ids() -> Iterator[Overrides]:
    """The reuse burst as a trace. In a burst of text the router gets no ids from the busy servers, and goes blind."""
    with tempfile.NamedTemporaryFile("w") as file:
        for number in range(256):
            blocks = [*range(number // 4 * 32, number // 4 * 32 + 32), 10**6 + number]
            line = {"input_length": 16_016, "output_length": 48, "block_size": 500, "hash_ids": blocks}
            print(json.dumps(line), file=file, flush=True)
        yield {"file": file.name, "shuffle": True}


async def router() -> None:
    """vllm-router's cache_aware policy over two stock servers. It needs `vllm-router` on the PATH."""
    command = shutil.which("vllm-router")
    if not command:
        raise FileNotFoundError("vllm-router is not on the PATH")
    async with rig_for(settings("reuse", STANDALONE)) as stock:
        urls = (await stock.use(settings("reuse", STANDALONE))).urls
        url = f"http://127.0.0.1:{(port := free_port())}"
        options = [
            "--host=127.0.0.1",
            f"--port={port}",
            "--prometheus-host=127.0.0.1",
            f"--prometheus-port={free_port()}",
        ]
        with running(command, *options, "--policy=cache_aware", "--worker-urls", *urls, health=f"{url}/health"):
            routed = {"backend": "http", "urls": [url], "cold": "text"}
            async with rig_for(settings("reuse"), settings("reuse", routed)) as rig:
                with reuse_as_ids() as ids:
                    paced = {"documents": 24, "arrival": "poisson", "rate": 8}
                    for name, change in {"router, paced text": paced, "router, burst of ids": ids}.items():
                        await row(rig, name, settings("reuse", change, routed), settings("reuse", change), 3)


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
