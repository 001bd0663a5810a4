"""The reference: one stock `vllm serve` a card, on loopback."""

import asyncio
import contextlib
import socket
import sys
import time
from typing import Any, ClassVar

from flametune.engine.devices.cards import visible_cards
from flametune.engine.devices.environment import device_environment, memory_share
from flametune.engine.devices.probe import Probe
from flametune.engine.errors import RunError
from flametune.engine.measure.events import TICK_S, Noted, Reading, Staged, State
from flametune.engine.pool.servers import ServerPool
from flametune.engine.pool.shard import FIRST_BACK_OFF_S, RESTARTS, START_S
from flametune.engine.process import Process


class StandalonePool(ServerPool):
    # As with our own shards, only the first token and the end are reported, and no statistics are kept.
    extras: ClassVar[dict[str, Any]] = {"stream_interval": 2**30}

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.urls, self.up = [""] * self.plan.shards, []
        self.processes: dict[int, Process] = {}
        self._probes: dict[int, Probe] = {}
        self._keepers: list[asyncio.Task[None]] = []
        self._asleep = False

    async def start(self) -> None:
        starts = [asyncio.create_task(self._launch(index)) for index in range(self.plan.shards)]
        self._keepers += starts
        await asyncio.gather(*starts)
        self._keepers = [asyncio.create_task(self._keep(index)) for index in range(self.plan.shards)]

    async def close(self) -> None:
        for keeper in self._keepers:
            keeper.cancel()
        await super().close()
        for process in self.processes.values():
            process.stop()

    async def reset(self) -> None:
        while len(self.up) < self.plan.shards:
            if self.failure:
                raise self.failure
            await asyncio.sleep(0.1)
        await super().reset()
        await self.reset_caches()

    async def sleep(self) -> None:
        self._asleep = True
        await asyncio.gather(*(self.ask("POST", f"{url}/sleep?level=1") for url in self.urls))

    async def wake(self) -> None:
        await asyncio.gather(*(self.ask("POST", f"{url}/wake_up") for url in self.urls))
        self._asleep = False

    def readings(self) -> list[Reading]:
        return [self._probes[index].read() if index in self.up else Reading() for index in range(self.plan.shards)]

    async def recover(self, server: int) -> None:
        await asyncio.sleep(2 * TICK_S)  # Time for its keeper to notice.
        while not self.up and not self.failure:
            await asyncio.sleep(TICK_S)

    async def _launch(self, index: int) -> None:
        plan = self.plan
        card = visible_cards()[index] if plan.device == "gpu" else None
        with socket.create_server(("127.0.0.1", 0)) as spare:
            port = spare.getsockname()[1]
        flags = plan.flags(
            host="127.0.0.1",
            port=port,
            generation_config="vllm",
            disable_log_stats=True,
            disable_uvicorn_access_log=True,
        )
        if card:
            card.require_room(memory_share(flags), plan.needed_bytes)
        # Development mode adds the routes that reset the cache and put the engine to sleep.
        variables = {"VLLM_SERVER_DEV_MODE": "1", "VLLM_API_KEY": ""}
        variables |= device_environment(plan.device, plan.settings.profile, index, plan.shards, card)
        command = [sys.executable, "-P", "-m", "vllm.entrypoints.cli.main", "serve", *flags]
        process = self.processes[index] = Process(f"server{index}", command, lambda _: variables)
        url = self.urls[index] = f"http://127.0.0.1:{port}"
        self.tell(Staged("starting vllm serve", index))
        deadline = time.monotonic() + START_S
        while not await self._healthy(url):
            if not process.alive or time.monotonic() > deadline:
                raise RunError(f"Server {index}: {process.cause()} (log: {process.log}).")
            await asyncio.sleep(0.2)
        config = (await self.ask("GET", f"{url}/server_info?config_format=json"))["vllm_config"]
        cache, steps = config["cache_config"], config["scheduler_config"]
        self.kv_blocks, self.block_size = cache["num_gpu_blocks"], cache["block_size"]
        self.limits = {"token_budget_limit": steps["max_num_batched_tokens"], "max_seqs_limit": steps["max_num_seqs"]}
        self.model = (await self.ask("GET", f"{url}/v1/models"))["data"][0]["id"]
        self.card = card.name if card else self.card
        self._probes[index] = Probe(process.pid, card)
        self.up = sorted([*self.up, index])
        self.tell(Staged("ready", index, State.READY))

    async def _healthy(self, url: str, path: str = "/health") -> bool:
        with contextlib.suppress(RunError, TimeoutError):
            await asyncio.wait_for(self.ask("GET", url + path), self.plan.settings.hang_s)
            return True
        return False

    async def _keep(self, index: int) -> None:
        """Start the server again whenever it dies or hangs."""
        while True:
            process, asked = self.processes[index], time.monotonic()
            while process.alive:
                await asyncio.sleep(TICK_S)
                if not self._asleep and time.monotonic() - asked > self.plan.settings.hang_s / 4:
                    # Unlike /health, this question goes through to the EngineCore.
                    if not await self._healthy(self.urls[index], "/is_sleeping"):
                        break
                    asked = time.monotonic()
            self.up.remove(index)
            self.meter.fault()
            self.tell(Noted(f"Server {index} is down and restarts.", True, f"{process.cause()} (log: {process.log})"))
            for attempt in range(RESTARTS):
                self.processes[index].stop()
                await asyncio.sleep(FIRST_BACK_OFF_S * 2**attempt)
                try:
                    await self._launch(index)
                    break
                except RunError as error:
                    failure = error
            else:
                self.failure = failure
                return


POOL = StandalonePool
