"""Helpers that many tests share."""

import asyncio
import contextlib
import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil
from aiohttp import web

from flametune.engine.experiment.burst import run_burst
from flametune.engine.settings.overrides import override

ROOT = Path(__file__).parents[1]
FLAMETUNE = str(Path(sys.executable).with_name("flametune"))
RECORDINGS = ROOT / "tests/fixtures"
SMALL = {"documents": 8, "questions": 4, "document_tokens": 2048, "output_tokens": 8}


def flametune(*arguments, status=0, **options):
    done = subprocess.run([FLAMETUNE, *map(str, arguments)], capture_output=True, text=True, timeout=400, **options)
    assert done.returncode == status, done.stderr
    return done


def sets(**values):
    return [word for key, value in values.items() for word in ("--set", f"{key}={value}")]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as spare:
        return spare.getsockname()[1]


def wait_for(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.05)
    return value


async def until(condition, seconds=120):
    async with asyncio.timeout(seconds):
        while not condition():
            await asyncio.sleep(0.01)


def gone(processes):
    def alive(process):
        with contextlib.suppress(psutil.NoSuchProcess):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        return False

    return not any(map(alive, processes))


def shard_processes(pool, index):
    """A local shard's own process and its EngineCore."""
    [shard] = psutil.Process(pool.shards[index].link.process.pid).children()
    return shard, next(child for child in shard.children() if "EngineCore" in child.name())


async def burst(live, **changes):
    """A burst on a shared pool, from its preset's settings."""
    return await run_burst(live.rig, override(live.rig.pools.uses[0], SMALL | changes), "test")


async def in_own_network(request, variables=None):
    """Run this test again where only loopback exists. Returns False once it is running there."""
    if os.environ.get("ONLY_LOOPBACK"):
        assert [name for _, name in socket.if_nameindex() if psutil.net_if_stats()[name].isup] == ["lo"]
        return False
    assert "1 passed" in await pytest_in_own_network([request.node.nodeid], variables)
    return True


async def pytest_in_own_network(arguments, variables=None):
    namespace = ["unshare", "--net"] + ([] if os.geteuid() == 0 else ["--map-root-user"])
    with_loopback = ["sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    test = [sys.executable, "-m", "pytest", "-q", "--tb=short", "--show-capture=no", *arguments]
    environment = {**os.environ, "ONLY_LOOPBACK": "1", "HF_HUB_OFFLINE": "1", "PATH": f"{os.environ['PATH']}:/usr/sbin"}
    done = await asyncio.to_thread(
        subprocess.run,
        namespace + with_loopback + test,
        env=environment | (variables or {}),
        cwd=ROOT,
        capture_output=True,
        text=True,
        timeout=900,
    )
    assert done.returncode == 0, done.stdout[-6000:] + done.stderr[-2000:]
    return done.stdout


class StandInServer:
    """Speaks just enough of the OpenAI protocol, and remembers what it was asked."""

    def __init__(self, delay=0.0, key=None, salts=False, answer=None, models=("stand-in",), port=None):
        """`answer(request, body)` may return a response in place of the usual one."""
        self.delay, self.key, self.salts, self.answer, self.models = delay, key, salts, answer, models
        self.port = port or free_port()
        self.requests, self.paths, self.open, self.most_open, self._seen = [], [], 0, 0, set()

    async def __aenter__(self):
        app = web.Application(client_max_size=2**26)
        app.router.add_route("*", "/{path:.*}", self._answer)
        self._runner = web.AppRunner(app, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", self.port).start()
        self.url = f"http://127.0.0.1:{self.port}"
        return self

    async def __aexit__(self, *_):
        await self._runner.cleanup()

    async def _answer(self, request):
        self.paths.append(request.path)
        if self.key and request.headers.get("Authorization") != f"Bearer {self.key}":
            return web.Response(status=401)
        if request.path == "/v1/models":
            listing = {"data": [{"id": name, "max_model_len": 4096} for name in self.models]}
            return web.json_response(listing, status=200 if self.models else 404)
        if request.path == "/metrics":
            return web.Response(text='vllm:cache_config_info{engine="0",kv_cache_size_tokens="6400"} 1.0\n')
        if request.path == "/reset_prefix_cache":
            return web.json_response({"success": request.query.get("reset_external") == "true"})
        body = await request.json()
        self.requests.append((time.monotonic(), body))
        if self.answer and (answer := await self.answer(request, body)) is not None:
            return answer
        if "REFUSE" in str(body.get("prompt")):
            return web.Response(status=400, text=f"no: {body['prompt']}")
        self.open += 1
        self.most_open = max(self.most_open, self.open)
        await asyncio.sleep(self.delay)
        self.open -= 1
        identity = (body.get("cache_salt") if self.salts else None, str(body.get("prompt")))
        usage = {
            "prompt_tokens": 9,
            "completion_tokens": 2,
            "prompt_tokens_details": {"cached_tokens": 8 * (identity in self._seen)},
        }
        self._seen.add(identity)
        events = [{"choices": [{"text": "hi", "finish_reason": "length"}]}, {"choices": [], "usage": usage}]
        return stream_of(*events)


def stream_of(*events):
    return web.Response(text="".join(f"data: {json.dumps(event)}\r\n\r\n" for event in events) + "data: [DONE]\n\n")
