"""Keeps one place of a pool filled: it starts a shard, and starts another when that fails."""

import asyncio
from collections.abc import Callable
from typing import Protocol

from flametune.engine import clock
from flametune.engine.errors import InputError, RunError, first_line
from flametune.engine.measure.events import Listener, Noted, Staged, State
from flametune.engine.pool.shard import START_S, Shard
from flametune.engine.wire.messages import Action, Ready

FAILED_STARTS = 5
FIRST_BACK_OFF_S = 0.5
LONGEST_BACK_OFF_S = 30


class Watcher(Protocol):
    tell: Listener

    def shard_up(self, shard: Shard, ready: Ready) -> None: ...

    def shard_down(self, index: int) -> None: ...


class Supervisor:
    def __init__(self, index: int, make: Callable[[int], Shard], watcher: Watcher) -> None:
        self._index, self._make, self._watcher = index, make, watcher
        # The shard while it is up.
        self.shard: Shard | None = None
        self.failure: RunError | None = None
        # Set while a shard is up, and once this place is given up.
        self.settled = asyncio.Event()
        self._calls: set[asyncio.Task[bool]] = set()
        self._closing = False
        self.task = asyncio.create_task(self._supervise())

    async def call(self, action: Action) -> bool:
        """False if the shard refused, or went down before it answered."""
        await self.settled.wait()
        if not self.shard:
            return False
        self._calls.add(call := asyncio.create_task(self.shard.call(action)))
        call.add_done_callback(self._calls.discard)
        await asyncio.wait([call])
        return not call.cancelled() and call.result()

    async def close(self) -> None:
        self._closing = True
        self.task.cancel()
        await asyncio.wait([self.task])

    async def _supervise(self) -> None:
        has_run, failed_starts, back_off = False, 0, FIRST_BACK_OFF_S
        while True:
            began = clock.now()
            was_up, error = await self._one_life()
            # A failure in the same moment takes the place of the cancellation.
            if self._closing:
                return
            has_run = has_run or was_up
            failed_starts = 0 if was_up else failed_starts + 1
            if not has_run or failed_starts >= FAILED_STARTS:
                self.failure = error
            if has_run:
                fate = "is given up" if self.failure else "is tried again"
                self._watcher.tell(Noted(f"Shard {self._index} is down and {fate}.", problem=True, detail=str(error)))
            if self.failure:
                self._watcher.shard_down(self._index)
                self.settled.set()
                return
            if clock.now() - began > 2 * LONGEST_BACK_OFF_S:
                back_off = FIRST_BACK_OFF_S
            await asyncio.sleep(back_off)
            back_off = min(2 * back_off, LONGEST_BACK_OFF_S)

    async def _one_life(self) -> tuple[bool, RunError]:
        """Whether the shard came up, and why it ended."""
        shard, was_up = self._make(self._index), False
        self._stage("starting", State.PREPARING)
        try:
            async with asyncio.timeout(START_S):
                ready = await shard.start()
            self.shard, was_up = shard, True
            self._watcher.shard_up(shard, ready)
            self.settled.set()
            self._stage("ready", State.READY)
            await shard.run()
            raise RunError("it ended")
        except Exception as error:  # Each transport raises its own kinds.
            self._take_out()
            self._stage("down", State.DOWN)
            if was_up:
                self._watcher.shard_down(self._index)
            return was_up, self._explain(error, shard)
        finally:
            self._take_out()
            await _finish(asyncio.create_task(shard.close()))

    def _take_out(self) -> None:
        self.shard = None
        self.settled.clear()
        for call in self._calls:
            call.cancel()

    def _explain(self, error: Exception, shard: Shard) -> RunError:
        if isinstance(error, InputError):
            return InputError(f"{first_line(error)}.")
        where = f" (log: {shard.log})" if shard.log else ""
        return RunError(f"Shard {self._index}: {first_line(error)}{where}.")

    def _stage(self, words: str, state: State) -> None:
        self._watcher.tell(Staged(words, self._index, state))


async def _finish(closing: asyncio.Task[None]) -> None:
    """Wait for the cards to be free, even if the pool is closed meanwhile."""
    try:
        await asyncio.shield(closing)
    finally:
        await asyncio.wait([closing])
