"""Shards on a Ray cluster: one actor a GPU, which relays the bytes of a shard process on its node."""

import asyncio
import logging
import os
from typing import Any

import ray

from flametune.engine.errors import InputError, RunError, first_line
from flametune.engine.pool.backends.local import LocalLink
from flametune.engine.pool.embedded import EmbeddedPool
from flametune.engine.settings.schema import PoolSettings

PLACEMENT_S = 60


class Relay:
    """The shard's guard watches this actor's process, so a killed actor leaves no engine behind."""

    async def open(self, index: int) -> str:
        self._link = LocalLink(index)
        await self._link.open()
        return self._link.remote_log

    async def send(self, data: bytes) -> None:
        self._link.send(data)

    async def receive(self) -> bytes:
        return await self._link.receive()


class RayLink:
    log = ""
    busy = False

    def __init__(self, index: int, gpus: int) -> None:
        self._index, self._gpus = index, gpus
        self._actor: Any = None
        self._outbox = bytearray()
        self._sender: asyncio.Task[None] | None = None

    async def open(self) -> None:
        relay: Any = ray.remote(Relay)
        self._actor = relay.options(num_gpus=self._gpus, num_cpus=0.01, scheduling_strategy="SPREAD").remote()
        try:
            self.log = await asyncio.wait_for(self._actor.open.remote(self._index), PLACEMENT_S)
        except TimeoutError:
            raise RunError(f"Ray found no free GPU or CPU for it in {PLACEMENT_S} s; lower pool.shards") from None

    def send(self, data: bytes) -> None:
        self._outbox += data
        if not self._sender:
            self._sender = asyncio.create_task(self._drain())

    async def receive(self) -> bytes:
        try:
            return bytes(await self._actor.receive.remote())
        except ray.exceptions.RayTaskError as error:
            raise RunError(first_line(error.cause)) from None

    async def close(self) -> None:
        if self._actor and ray.is_initialized():
            ray.kill(self._actor)

    async def _drain(self) -> None:
        """One call at a time keeps the bytes in order, and gathers what was written meanwhile."""
        try:
            while self._outbox:
                data, self._outbox = bytes(self._outbox), bytearray()
                await self._actor.send.remote(data)
            self._sender = None
        except ray.exceptions.RayError:
            await self.close()  # `receive` reports it.


class RayPool(EmbeddedPool):
    @classmethod
    def count_gpus(cls, settings: PoolSettings) -> int:
        if not ray.is_initialized():
            # Any other value, "local" or none at all, could make Ray start a cluster.
            address = settings.address or os.environ.get("RAY_ADDRESS") or "auto"
            if address == "local":
                raise InputError("flametune never starts a Ray cluster; give pool.address a running one's address.")
            os.environ["RAY_ENABLE_UV_RUN_RUNTIME_ENV"] = "0"
            try:
                ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
            except (ConnectionError, ValueError) as error:
                raise RunError(f"No Ray cluster answers at {address} (set RAY_ADDRESS): {first_line(error)}.") from None
        return int(ray.cluster_resources().get("GPU", 0))

    def link(self, index: int) -> RayLink:
        return RayLink(index, int(self.plan.device == "gpu"))


POOL = RayPool
