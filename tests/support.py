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


def in_own_network(test_file, name):
    """Run one test again where only loopback exists. Returns False once it is running there."""
    if os.environ.get("ONLY_LOOPBACK"):
        assert [name for _, name in socket.if_nameindex() if psutil.net_if_stats()[name].isup] == ["lo"]
        return False
    namespace = ["unshare", "--net"] + ([] if os.geteuid() == 0 else ["--map-root-user"])
    inside = [
        "sh",
        "-c",
        'ip link set lo up && exec "$@"',
        "sh",
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "--tb=short",
        "--show-capture=no",
        f"{test_file}::{name}",
    ]
    environment = {**os.environ, "ONLY_LOOPBACK": "1", "HF_HUB_OFFLINE": "1", "PATH": f"{os.environ['PATH']}:/usr/sbin"}
    done = subprocess.run(namespace + inside, env=environment, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0 and "1 passed" in done.stdout, done.stdout[-6000:] + done.stderr[-2000:]
    return True


class StandInServer:
    """Speaks just enough of the OpenAI protocol, and remembers what it was asked."""

    def __init__(self, delay=0.0, key=None, salts=False):
        self.delay, self.key, self.salts = delay, key, salts
        self.requests, self.paths, self.open, self.most_open, self._seen = [], [], 0, 0, set()

    async def __aenter__(self):
        app = web.Application(client_max_size=2**26)
        app.router.add_route("*", "/{path:.*}", self._answer)
        self._runner = web.AppRunner(app, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", port := free_port()).start()
        self.url = f"http://127.0.0.1:{port}"
        return self

    async def __aexit__(self, *_):
        await self._runner.cleanup()

    async def _answer(self, request):
        self.paths.append(request.path)
        if self.key and request.headers.get("Authorization") != f"Bearer {self.key}":
            return web.Response(status=401)
        if request.path == "/v1/models":
            return web.json_response({"data": [{"id": "stand-in"}]})
        body = await request.json()
        self.requests.append((time.monotonic(), body))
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
        return web.Response(text="".join(f"data: {json.dumps(event)}\r\n\r\n" for event in events) + "data: [DONE]\n\n")
