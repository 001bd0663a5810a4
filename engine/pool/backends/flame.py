"""Shards on a Flame cluster: one session a shard, whose tasks carry bytes to its worker and back."""

import asyncio
import contextlib
import secrets
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import flamepy
from flamepy.core import types
from msgspec import msgpack

from flametune.engine.errors import RunError, first_line
from flametune.engine.measure.events import TICK_S
from flametune.engine.measure.meter import Meter
from flametune.engine.pool import flame_worker
from flametune.engine.pool.embedded import EmbeddedBackend, EmbeddedShard
from flametune.engine.pool.flame_worker import Exchange, Reply
from flametune.engine.pool.shard import Shard
from flametune.engine.settings.schema import PoolSettings
from flametune.engine.wire.messages import Launch, Opened

# Flame refuses messages above 4 MiB. A larger batch crosses in several tasks.
MESSAGE_BYTES = 3 * 2**20
# A worker takes one task at a time, so this is also the longest that a batch waits behind a poll.
POLL_S = 0.02
PLACEMENT_S = 120
CLOSING_S = 90


def connect(settings: PoolSettings) -> Any:
    context = types.FlameContext()
    address = settings.address or context.endpoint
    try:
        return flamepy.connect(address, context.tls)
    except types.FlameError as error:
        raise RunError(f"No Flame cluster answers at {address} (set FLAME_ENDPOINT): {first_line(error)}.") from None


class FlameLink:
    busy = False

    def __init__(self, connection: Any, application: str, meter: Meter) -> None:
        self._connection, self._application, self._meter = connection, application, meter
        self._session: Any = None
        self._thread = ThreadPoolExecutor(1)
        self._outbox = bytearray()
        self._written = asyncio.Event()
        self._asked = self._opened = False

    async def open(self, launch: Launch) -> Opened:
        # On the other devices a shard mostly waits, so it asks for no whole core.
        gpus = launch.cards if launch.device == "gpu" else 0
        needs = types.ResourceRequirement(cpu=gpus, memory=2**31, gpu=gpus)
        attributes = types.SessionAttributes(self._application, min_instances=1, max_instances=1, resreq=needs)
        self._session = await asyncio.to_thread(self._connection.create_session, attributes)
        try:
            reply = await asyncio.wait_for(self._ask(Exchange(launch=launch)), PLACEMENT_S)
        except TimeoutError:
            raise RunError(
                f"Flame started no worker for it in {PLACEMENT_S} s; check pool.python and pool.shards"
            ) from None
        assert reply.opened
        self._opened = True
        return reply.opened

    def send(self, data: bytes) -> None:
        self._outbox += data
        self._written.set()

    async def receive(self) -> bytes:
        while True:
            if not (self.busy or self._outbox or self._asked):
                # An idle link waits here and not in the worker, so that a new batch leaves at once.
                self._written.clear()
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(self._written.wait(), TICK_S)
            self._asked = self._asked or bool(self._outbox)
            if data := await self._exchange(POLL_S if self.busy or self._asked else 0):
                self._asked = False
                return data

    async def close(self) -> None:
        # Flame hands the GPUs on as soon as the session is closed, so their memory must be free by then.
        if self._opened:
            with contextlib.suppress(RunError, types.FlameError, TimeoutError):
                await asyncio.wait_for(self._ask(Exchange(leave=True)), CLOSING_S)
        self._thread.shutdown(wait=False)
        if self._session:
            # Flame will not close a session while one of its tasks runs.
            for _ in range(20):
                with contextlib.suppress(types.FlameError):
                    return await asyncio.to_thread(self._session.close)  # type: ignore[no-any-return]
                await asyncio.sleep(0.1)
        return None

    async def _exchange(self, wait_s: float) -> bytes:
        data = bytes(self._outbox[:MESSAGE_BYTES])
        del self._outbox[:MESSAGE_BYTES]
        return (await self._ask(Exchange(data, 0 if self._outbox else wait_s))).data

    async def _ask(self, exchange: Exchange) -> Reply:
        message = msgpack.encode(exchange)
        self._meter.sent(len(message), len(message), None)
        output = await asyncio.get_running_loop().run_in_executor(self._thread, self._invoke, message)
        reply = msgpack.decode(output, type=Reply)
        if reply.error:
            raise RunError(reply.error)
        return reply

    def _invoke(self, message: bytes) -> bytes:
        task = self._session.create_task(message)
        for update in self._session.watch_task(task.id):
            if update.is_failed():
                break
            if update.is_completed():
                return bytes(update.output)
        raise RunError("its Flame worker failed")


class FlameShard(EmbeddedShard):
    def count_batch(self, input_bytes: int, packed_bytes: int, cpu_s: float) -> None:
        """The link counts each task's whole input, so only what compression saved is left to count."""
        self.owner.meter.sent(input_bytes - packed_bytes, 0, cpu_s)


class FlameBackend(EmbeddedBackend):
    keeps_places = True
    _connection: Any = None

    @classmethod
    def gpus_by_node(cls, settings: PoolSettings) -> list[int]:
        with contextlib.closing(connect(settings)) as connection:
            return [node.status.capacity.gpu for node in connection.list_nodes()]

    async def open(self) -> None:
        self._application = f"flametune-{secrets.token_hex(4)}"
        attributes = types.ApplicationAttributes(
            command=self.owner.plan.settings.python or sys.executable,
            arguments=["-m", flame_worker.__name__],
            delay_release=1,
        )
        self._connection = await asyncio.to_thread(connect, self.owner.plan.settings)
        await asyncio.to_thread(self._connection.register_application, self._application, attributes)

    async def close(self) -> None:
        if self._connection:
            with contextlib.suppress(types.FlameError):
                await asyncio.to_thread(self._connection.unregister_application, self._application)
            self._connection.close()
            self._connection = None

    def link(self) -> FlameLink:
        return FlameLink(self._connection, self._application, self.owner.meter)

    def shard(self, index: int) -> Shard:
        return FlameShard(index, self.owner, self.link())


BACKEND = FlameBackend
