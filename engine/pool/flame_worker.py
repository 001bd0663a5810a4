"""The Flame service: it runs a shard process on its node, and relays bytes for as long as tasks come."""

import asyncio
import contextlib
import os
import threading
import time
from typing import Any

import flamepy
from flamepy.core.service import FlameService, run
from msgspec import Struct, msgpack

from flametune.engine.errors import RunError
from flametune.engine.pool.backends.local import LocalLink
from flametune.engine.wire.messages import Launch, Opened

# The pool polls twice a second. Flame does not notice that a client is gone, so this is how we do.
LEASE_S = 8


class Exchange(Struct, array_like=True, omit_defaults=True):
    data: bytes = b""
    wait_s: float = 0
    # The first task of a session, and the last.
    launch: Launch | None = None
    leave: bool = False


class Reply(Struct, array_like=True):
    data: bytes = b""
    opened: Opened | None = None
    error: str = ""


class Worker(FlameService):  # type: ignore[misc]
    def __init__(self) -> None:
        self._link: LocalLink | None = None
        self._session: str | None = None
        self._heard, self._entered = time.monotonic(), False
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        threading.Thread(target=self._watch_lease, daemon=True).start()

    def on_session_enter(self, context: Any) -> None:
        self._heard, self._session, self._entered = time.monotonic(), context.session_id, True

    def on_task_invoke(self, context: Any) -> bytes:
        self._heard = time.monotonic()
        exchange = msgpack.decode(context.input, type=Exchange)
        return msgpack.encode(asyncio.run_coroutine_threadsafe(self._exchange(exchange), self._loop).result())

    def on_session_leave(self) -> None:
        link, self._link, self._session = self._link, None, None
        if link:
            asyncio.run_coroutine_threadsafe(link.close(), self._loop).result()

    async def _exchange(self, exchange: Exchange) -> Reply:
        try:
            if exchange.launch:
                self._link = LocalLink(names_host=True)
                return Reply(opened=await self._link.open(exchange.launch))
            if self._link is None:
                return Reply(error="Flame replaced its worker")
            if exchange.leave:
                link, self._link = self._link, None
                await link.close()
                return Reply()
            self._link.send(exchange.data)
            async with asyncio.timeout(exchange.wait_s):
                return Reply(await self._link.receive())
        except TimeoutError:
            return Reply()
        except RunError as error:
            return Reply(error=str(error))

    def _watch_lease(self) -> None:
        while True:
            time.sleep(0.5)
            # Flame leaves behind a worker that it started but failed to connect to.
            if not self._entered and time.monotonic() - self._heard > LEASE_S:
                os._exit(1)
            if (session := self._session) and time.monotonic() - self._heard > LEASE_S:
                self.on_session_leave()
                with contextlib.suppress(flamepy.FlameError):
                    flamepy.close_session(session)


if __name__ == "__main__":
    run(Worker())
