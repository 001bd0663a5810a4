"""The load generator: it sends each request when it is due, whatever the pool is doing."""

import asyncio
import time
from collections.abc import Callable, Iterator

from flametune.engine.measure.meter import Outcome
from flametune.engine.pool.base import Flight, Pool
from flametune.engine.workload.request import Request

# While the generator is behind, it still lets the loop turn this often.
BREATH_S = 0.002
# A large burst is handed over in slices, so that the engines start on the first while the rest follow.
BURST_SLICE = 512


class Traffic:
    def __init__(self, pool: Pool, landed: Callable[[Flight], None]) -> None:
        self._pool, self._landed = pool, landed
        self._flying: set[Flight] = set()
        # For each turn that has not ended, the turns that wait for it.
        self._followers: dict[str, list[Request]] = {}
        self._changed = asyncio.Event()

    async def burst(self, requests: list[Request], began: float) -> None:
        for count, request in enumerate(requests, 1):
            self._offer(request, began)
            if count % BURST_SLICE == 0:
                await asyncio.sleep(0)
        await self._drain(0)

    async def timed(self, arrivals: Iterator[tuple[float, Request]], began: float) -> None:
        breathed = began
        for offset, request in arrivals:
            request.made()
            # Once no shard is left, the rest fails at once and not over the hours of a trace.
            due = time.monotonic() if self._pool.failure else began + offset
            if due > time.monotonic() or time.monotonic() - breathed > BREATH_S:
                await asyncio.sleep(0)
                # The loop's timers count whole milliseconds, and may fire a little early.
                while (wait := due - time.monotonic()) > 0:
                    await asyncio.sleep(max(wait, 0.001))
                breathed = time.monotonic()
            self._pool.meter.left(time.monotonic() - due)
            self._offer(request, due)
        await self._drain(0)

    async def concurrent(self, requests: Iterator[Request], count: int) -> None:
        for request in requests:
            request.made()
            await self._drain(count - 1)
            self._offer(request, time.monotonic())
        await self._drain(0)

    def abort(self) -> None:
        for flight in self._flying:
            self._pool.abort(flight)
        self._flying.clear()

    async def _drain(self, down_to: int) -> None:
        while len(self._flying) > down_to:
            self._changed.clear()
            await self._changed.wait()

    def _offer(self, request: Request, due: float) -> None:
        waits_with = self._followers.get(request.after) if request.after is not None else None
        if request.turn is not None:
            self._followers.setdefault(request.turn, [])
        if waits_with is None:
            self._send(request, due)
        else:
            waits_with.append(request)

    def _send(self, request: Request, due: float) -> None:
        flight = Flight(request, Outcome(due), self._done)
        self._flying.add(flight)
        self._pool.submit(flight)

    def _done(self, flight: Flight) -> None:
        self._flying.discard(flight)
        self._landed(flight)
        if flight.request.turn is not None:
            for follower in self._followers.pop(flight.request.turn, []):
                self._send(follower, flight.outcome.ended)
        self._changed.set()
