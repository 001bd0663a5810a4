"""The load generator: it sends each request when it is due, whatever the pool is doing."""

import asyncio
import itertools
from collections.abc import Callable, Iterator

from flametune.engine import clock
from flametune.engine.measure.meter import Outcome
from flametune.engine.pool.flight import Flight
from flametune.engine.pool.pool import Pool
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
        self._error: Exception | None = None

    async def burst(self, requests: list[Request], began: float) -> None:
        for count, request in enumerate(requests, 1):
            self._offer(request, began)
            if count % BURST_SLICE == 0:
                await asyncio.sleep(0)
        await self.finish()

    async def pace(self, arrivals: Iterator[tuple[float, Request]], began: float) -> None:
        """Returns once the last request has left."""
        breathed = began
        for offset, request in arrivals:
            request.made()
            # Once no shard is left, the rest fails at once and not over the hours of a trace.
            due = clock.now() if self._pool.failure else began + offset
            if due > clock.now() or clock.now() - breathed > BREATH_S:
                await asyncio.sleep(0)
                # The loop's timers count whole milliseconds, and may fire a little early.
                while (wait := due - clock.now()) > 0:
                    await asyncio.sleep(max(wait, 0.001))
                breathed = clock.now()
            if self._error:
                raise self._error
            self._pool.meter.left(clock.now() - due)
            self._offer(request, due)

    async def concurrent(self, requests: Iterator[Request], count: int) -> None:
        for request in requests:
            request.made()
            await self._drain(count - 1)
            self._offer(request, clock.now())
        await self.finish()

    async def finish(self) -> None:
        await self._drain(0)

    def abort(self) -> None:
        for flight in self._flying:
            self._pool.abort(flight)
        self._flying.clear()

    async def _drain(self, down_to: int) -> None:
        while len(self._flying) > down_to and not self._error:
            self._changed.clear()
            await self._changed.wait()
        if self._error:
            raise self._error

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
        try:
            self._landed(flight)
        except Exception as error:
            # The pool is the caller here. The error belongs to whoever started the traffic.
            self._error = self._error or error
        if flight.request.turn is not None:
            for follower in self._followers.pop(flight.request.turn, []):
                self._send(follower, flight.outcome.ended)
        self._changed.set()


def make_ahead(arrivals: Iterator[tuple[float, Request]], count: int | None) -> list[tuple[float, Request]]:
    """Make the prompts that are due at the start, before the clock starts."""
    first = list(itertools.islice(arrivals, count))
    for _, request in first:
        request.made()
    return first
