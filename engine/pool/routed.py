"""Another project's router in front of stock servers, as one shard."""

import asyncio
import os
import shutil
from abc import abstractmethod
from typing import Any, ClassVar

from flametune.engine.devices.toolkit import SCRIPTS
from flametune.engine.errors import InputError, RunError
from flametune.engine.measure.events import TICK_S
from flametune.engine.pool.openai import Client
from flametune.engine.pool.plan import Plan
from flametune.engine.pool.server import ServerShard
from flametune.engine.pool.shard import Backend, Shard
from flametune.engine.pool.stock import StockServer, free_port, wait_until_healthy
from flametune.engine.pool.together import until_one_fails
from flametune.engine.process import Process
from flametune.engine.settings.schema import PoolSettings
from flametune.engine.wire.messages import Action, Ready
from flametune.engine.workload.request import Request


class RoutedBackend(Backend):
    fronted = True
    pins = False
    program: ClassVar[str]

    @classmethod
    def find(cls) -> str | None:
        return shutil.which(cls.program, path=os.pathsep.join([SCRIPTS, os.environ.get("PATH", os.defpath)]))

    @classmethod
    def plan(cls, settings: PoolSettings) -> Plan:
        if not cls.find():
            raise InputError(
                f"Back end {settings.backend} needs {cls.program} on the PATH; run: pip install {cls.program}"
            )
        return super().plan(settings)

    @abstractmethod
    def command(self, options: list[str]) -> list[str]:
        """How the router is started, given the options that all of them share."""

    def shard(self, index: int) -> Shard:
        return RoutedShard(self)


class RoutedShard(ServerShard):
    def __init__(self, backend: RoutedBackend) -> None:
        self._backend, self._port, owner = backend, free_port(), backend.owner
        super().__init__(0, owner, Client(f"http://127.0.0.1:{self._port}"))
        self._servers = [StockServer(index, owner) for index in range(owner.plan.shards)]
        self._router: Process | None = None

    async def start(self) -> Ready:
        offers: list[Ready] = []

        async def start(server: StockServer) -> None:
            try:
                offers.append(await server.start())
            except RunError:
                self.log = server.log
                raise

        await until_one_fails(*map(start, self._servers))
        self.model = self._servers[0].model
        await self._start_router()
        return min(offers, key=lambda offer: offer.kv_tokens or 0)

    async def watch(self) -> None:
        await until_one_fails(self._watch_router(), *(server.watch() for server in self._servers))

    async def call(self, action: Action) -> bool:
        done = all(await asyncio.gather(*(server.call(action) for server in self._servers)))
        if done and action == "reset":
            # Only a new router forgets which server had which prefix.
            await self._stop_router()
            await self._start_router()
        return done

    def body(self, request: Request) -> dict[str, Any]:
        return self._servers[0].quieted(super().body(request))

    async def close(self) -> None:
        await asyncio.gather(super().close(), self._stop_router(), *(server.close() for server in self._servers))

    async def _start_router(self) -> None:
        options = [
            "--policy=cache_aware",
            *("--host=127.0.0.1", f"--port={self._port}"),
            *("--prometheus-host=127.0.0.1", f"--prometheus-port={free_port()}"),
            *("--worker-urls", *(server.client.url for server in self._servers)),
        ]
        self._router = Process("router", self._backend.command(options))
        self.log = str(self._router.log)
        await wait_until_healthy(self.client, self._router, "/readiness")

    async def _stop_router(self) -> None:
        router, self._router = self._router, None
        if router:
            await asyncio.to_thread(router.stop)

    async def _watch_router(self) -> None:
        while not self._router or self._router.alive:
            await asyncio.sleep(TICK_S)
        raise RunError(f"the router ended: {self._router.cause()}")
