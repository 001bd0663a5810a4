"""Shards on a Ray cluster: one actor a shard, which holds its GPUs on one node and relays the bytes of its process."""

import asyncio
import contextlib
import logging
import os
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from flametune.engine.errors import InputError, RunError, first_line
from flametune.engine.pool.backends.local import LocalLink
from flametune.engine.pool.embedded import EmbeddedBackend
from flametune.engine.settings.schema import PoolSettings
from flametune.engine.wire.messages import Launch, Opened

PLACEMENT_S = 60
CLOSING_S = 90


class Relay:
    """The shard's guard watches this actor's process, so a killed actor leaves no engine behind."""

    def __init__(self) -> None:
        self._link = LocalLink(names_host=True)

    async def open(self, launch: Launch) -> Opened:
        return await self._link.open(launch)

    async def close(self) -> None:
        await self._link.close()

    async def send(self, data: bytes) -> None:
        self._link.send(data)

    async def receive(self) -> bytes:
        return await self._link.receive()


def _in_turn(index: int) -> NodeAffinitySchedulingStrategy:
    """Shards take the nodes in turn, where there is room. Ray's own SPREAD may put two that start together on one."""
    nodes = sorted(node["NodeID"] for node in ray.nodes() if node["Alive"])
    return NodeAffinitySchedulingStrategy(nodes[index % len(nodes)], soft=True, _spill_on_unavailable=True)


class RayLink:
    busy = False

    def __init__(self) -> None:
        self._opened = False
        self._actor: Any = None
        self._outbox = bytearray()
        self._sender: asyncio.Task[None] | None = None

    async def open(self, launch: Launch) -> Opened:
        relay: Any = ray.remote(Relay)
        gpus = launch.cards if launch.device == "gpu" else 0
        self._actor = relay.options(num_gpus=gpus, num_cpus=0.01, scheduling_strategy=_in_turn(launch.index)).remote()
        try:
            opened: Opened = await asyncio.wait_for(self._actor.open.remote(launch), PLACEMENT_S)
        except ray.exceptions.RayTaskError as error:
            raise RunError(first_line(error.cause)) from None
        except TimeoutError:
            raise RunError(f"Ray found no free GPU or CPU for it in {PLACEMENT_S} s; lower pool.shards") from None
        self._opened = True
        return opened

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
        if not (self._actor and ray.is_initialized()):
            return
        # Ray hands the GPUs on as soon as the actor is gone, so their memory must be free by then.
        if self._opened:
            with contextlib.suppress(ray.exceptions.RayError, TimeoutError):
                await asyncio.wait_for(self._actor.close.remote(), CLOSING_S)
        ray.kill(self._actor)

    async def _drain(self) -> None:
        """One call at a time keeps the bytes in order, and gathers what was written meanwhile."""
        try:
            while self._outbox:
                data, self._outbox = bytes(self._outbox), bytearray()
                await self._actor.send.remote(data)
            self._sender = None
        except ray.exceptions.RayError:
            ray.kill(self._actor)  # `receive` reports it.


class RayBackend(EmbeddedBackend):
    keeps_places = True

    @classmethod
    def gpus_by_node(cls, settings: PoolSettings) -> list[int]:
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
        return [int(node["Resources"].get("GPU", 0)) for node in ray.nodes() if node["Alive"]]

    def link(self) -> RayLink:
        return RayLink()


BACKEND = RayBackend
