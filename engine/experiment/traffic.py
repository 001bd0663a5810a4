"""The load generator: it sends each request when it is due, whatever the pool is doing."""

import asyncio
import itertools
from collections import OrderedDict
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
# A turn whose end is forgotten ended so long ago that any delay after it is over.
REMEMBERED_ENDS = 2**16


class Traffic:
    def __init__(self, pool: Pool, landed: Callable[[Flight], None]) -> None:
        self._pool, self._landed = pool, landed
        self._flying: set[Flight] = set()
        # For each turn that has not ended, the turns that wait for it.
        self._followers: dict[str, list[Request]] = {}
        self._ends: OrderedDict[str, float] = OrderedDict()
        # Turns that are sitting out their delay. They count as open.
        self._delayed: set[asyncio.Task[None]] = set()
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
                await _sleep_until(due)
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
        self._followers.clear()
        for flight in self._flying:
            self._pool.abort(flight)
        self._flying.clear()
        for task in self._delayed:
            task.cancel()
        self._delayed.clear()

    async def _drain(self, down_to: int) -> None:
        while len(self._flying) + len(self._delayed) > down_to and not self._error:
            self._changed.clear()
            await self._changed.wait()
        if self._error:
            raise self._error

    def _offer(self, request: Request, due: float) -> None:
        waits_with = self._followers.get(request.after) if request.after is not None else None
        if request.turn is not None:
            self._followers.setdefault(request.turn, [])
        if waits_with is None:
            self._release(request, due)
        else:
            waits_with.append(request)

    def _release(self, request: Request, due: float) -> None:
        """Send it, as soon as its delay after the turn before is over."""
        ended = self._ends.get(request.after or "")
        if request.delay_s and ended is not None and not self._pool.failure:
            due = max(due, ended + request.delay_s)
            self._delayed.add(asyncio.create_task(self._send_when_due(request, due)))
        else:
            self._send(request, due)

    async def _send_when_due(self, request: Request, due: float) -> None:
        await _sleep_until(due)
        self._delayed -= {asyncio.current_task()}
        try:
            self._send(request, due)
        except Exception as error:
            self._error = self._error or error
        self._changed.set()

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
            self._ends[flight.request.turn] = flight.outcome.ended
            if len(self._ends) > REMEMBERED_ENDS:
                self._ends.popitem(last=False)
            for follower in self._followers.pop(flight.request.turn, []):
                self._release(follower, flight.outcome.ended)
        self._changed.set()


async def _sleep_until(due: float) -> None:
    # The loop's timers count whole milliseconds, and may fire a little early.
    while (wait := due - clock.now()) > 0:
        await asyncio.sleep(max(wait, 0.001))


def make_ahead(arrivals: Iterator[tuple[float, Request]], count: int | None) -> list[tuple[float, Request]]:
    """Make the prompts that are due at the start, before the clock starts."""
    first = list(itertools.islice(arrivals, count))
    for _, request in first:
        request.made()
    return first
