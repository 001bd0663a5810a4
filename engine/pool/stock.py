"""One stock `vllm serve` that we run on loopback."""

import asyncio
import socket
import sys
from typing import Any

from flametune.engine import clock
from flametune.engine.devices.probe import Probe
from flametune.engine.errors import RunError
from flametune.engine.measure.events import TICK_S, Noted, Reading, Staged
from flametune.engine.pool.engine_process import EngineProcess
from flametune.engine.pool.openai import Client
from flametune.engine.pool.server import FIRST_AND_LAST
from flametune.engine.pool.shard import Owner
from flametune.engine.process import Process
from flametune.engine.wire.messages import Action, Ready

ROUTES = {"reset": "/reset_prefix_cache?reset_external=true", "sleep": "/sleep?level=1", "wake": "/wake_up"}
# Like our own shards, a tuned server keeps no statistics.
TUNED = {"disable_log_stats": True, "disable_uvicorn_access_log": True}


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as spare:
        return int(spare.getsockname()[1])


async def wait_until_healthy(client: Client, process: Process, path: str = "/health") -> None:
    while not await client.answers(path, within_s=5):
        if not process.alive:
            raise RunError(process.cause())
        await asyncio.sleep(0.2)


class StockServer:
    def __init__(self, index: int, owner: Owner, *, tuned: bool = True) -> None:
        self._index, self._owner, self._tuned = index, owner, tuned
        self._port = free_port()
        self.client = Client(f"http://127.0.0.1:{self._port}")
        self._engine = EngineProcess(owner.plan.launch(index))
        self._parses_chats = self._asleep = False

    @property
    def log(self) -> str:
        return str(self._engine.process.log) if self._engine.process else ""

    def command(self) -> list[str]:
        # Requests say how to sample, and the model's own defaults would apply to one arm only.
        options = {"host": "127.0.0.1", "port": self._port, "generation_config": "vllm"}
        flags = self._owner.plan.flags(**options, **(TUNED if self._tuned else {}))
        return [sys.executable, "-P", "-m", "vllm.entrypoints.cli.main", "serve", *flags]

    def variables(self) -> dict[str, str]:
        # Development mode adds the routes that reset the cache and put the engine to sleep.
        return {
            "VLLM_SERVER_DEV_MODE": "1",
            "VLLM_API_KEY": "",
            "VLLM_USE_RUST_FRONTEND": "auto" if self._tuned else "0",
        }

    async def start(self) -> Ready:
        self._process = self._engine.start("server", self.command(), lambda _: self.variables())
        for advice in self._engine.advice:
            self._owner.tell(Noted(advice, problem=True))
        self._owner.tell(Staged("starting vllm serve", self._index))
        await wait_until_healthy(self.client, self._process)
        config = (await self.client.ask("GET", "/server_info?config_format=json"))["vllm_config"]
        self.model: str = (await self.client.ask("GET", "/v1/models"))["data"][0]["id"]
        self._parses_chats = bool(config["structured_outputs_config"]["reasoning_parser"])
        self.probe = Probe(self._process.pid, self._engine.cards)
        steps = config["scheduler_config"]
        return Ready(
            card=self._engine.cards[0].name if self._engine.cards else None,
            kv_tokens=config["cache_config"]["kv_cache_size_tokens"],
            limits={"token_budget_limit": steps["max_num_batched_tokens"], "max_seqs_limit": steps["max_num_seqs"]},
        )

    async def watch(self) -> None:
        """Raise when the server has died or hangs."""
        asked = clock.now()
        while self._process.alive:
            await asyncio.sleep(TICK_S)
            hang_s = self._owner.hang_s
            if not self._asleep and clock.now() - asked > hang_s / 4:
                # Unlike /health, this question goes through to the EngineCore.
                if not await self.client.answers("/is_sleeping", hang_s) and self._process.alive:
                    raise RunError("its EngineCore died, or gave no answer within pool.hang_s")
                asked = clock.now()
        raise RunError(self._process.cause())

    async def call(self, action: Action) -> bool:
        self._asleep = action == "sleep"
        try:
            answer = await self.client.ask("POST", ROUTES[action])
        except RunError:
            return False
        # vLLM reports a refused reset as HTTP 200.
        return action != "reset" or bool(answer and answer.get("success"))

    def quieted(self, body: dict[str, Any]) -> dict[str, Any]:
        """A reasoning parser swallows a chat's first token, so there the others must be streamed too."""
        return body if self._parses_chats and "messages" in body else FIRST_AND_LAST | body

    def reading(self) -> Reading:
        return self.probe.read()

    async def close(self) -> None:
        await self.client.aclose()
        await self._engine.stop()
