"""The local pool behind `flametune serve`, so that it can be compared with other servers over the same interface."""

import asyncio
import secrets
import sys
import tempfile
from pathlib import Path
from typing import Any

from flametune.engine.errors import RunError
from flametune.engine.measure.events import TICK_S
from flametune.engine.pool.openai import Client
from flametune.engine.pool.plan import TURN_TAKING_SHARE
from flametune.engine.pool.server import FIRST_AND_LAST, ServerShard
from flametune.engine.pool.shard import Backend, Owner, Shard
from flametune.engine.pool.stock import free_port, wait_until_healthy
from flametune.engine.process import Process
from flametune.engine.settings.overrides import override
from flametune.engine.settings.presets import save_preset
from flametune.engine.settings.schema import MAX_REQUESTS, Preset
from flametune.engine.wire.messages import Action, Ready
from flametune.engine.workload.request import Request


class ServedShard(ServerShard):
    cold = "fresh cache_salt"

    def __init__(self, owner: Owner) -> None:
        self._port = free_port()
        super().__init__(0, owner, Client(f"http://127.0.0.1:{self._port}"))
        self._salt = secrets.token_hex(8)
        self._process: Process | None = None

    async def start(self) -> Ready:
        with tempfile.TemporaryDirectory() as folder:
            save_preset(self._preset(), path := Path(folder, "served.toml"))
            command = [
                sys.executable,
                "-P",
                "-m",
                "flametune.tui",
                "serve",
                str(path),
                "--headless",
                f"--port={self._port}",
            ]
            self._process = Process("serve", command, lambda _: {"FLAMETUNE_API_KEY": ""})
            self.log = str(self._process.log)
            await wait_until_healthy(self.client, self._process)
        self.model = (await self.client.ask("GET", "/v1/models"))["data"][0]["id"]
        return Ready()

    async def watch(self) -> None:
        assert self._process
        while self._process.alive:
            await asyncio.sleep(TICK_S)
        raise RunError(self._process.cause())

    async def call(self, action: Action) -> bool:
        """An endpoint has no routes that reset or pause its engines."""
        self._salt = secrets.token_hex(8)
        return True

    def body(self, request: Request) -> dict[str, Any]:
        return FIRST_AND_LAST | super().body(request) | {"cache_salt": self._salt + (request.salt or "")}

    async def close(self) -> None:
        await super().close()
        if self._process:
            await asyncio.to_thread(self._process.stop, self.owner.plan.settings.hang_s)

    def _preset(self) -> Preset:
        """The knobs are those of the first use, and the endpoint has room for any burst."""
        plan = self.owner.plan
        # It never sleeps, but must have no more of a card than the arm that does.
        share = {"gpu_memory_utilization": TURN_TAKING_SHARE} if plan.sleeps and plan.device == "gpu" else {}
        changes = {"backend": "local", "pool.vllm": share | plan.settings.vllm, "max_requests": MAX_REQUESTS}
        return Preset(name="served", settings=override(plan.uses[0], changes))


class ServedBackend(Backend):
    fronted = True
    pins = False
    can_sleep = False

    def shard(self, index: int) -> Shard:
        return ServedShard(self.owner)


BACKEND = ServedBackend
