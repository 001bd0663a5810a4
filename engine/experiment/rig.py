"""Holds the pools and workloads that an experiment needs, and runs cold bursts on them."""

import asyncio
import contextlib
import functools
import gc
import itertools
import time
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from typing import Any, Self

from msgspec import structs

from flametune.engine.errors import InputError, RunError
from flametune.engine.experiment.traffic import Traffic
from flametune.engine.measure.events import TICK_S, AnyEvent, Began, Listener, Measured, Noted, Staged, Tuned
from flametune.engine.measure.meter import Meter, Tally
from flametune.engine.measure.results import Summary
from flametune.engine.model.tokenizer import Tokenizer
from flametune.engine.pool.backends import backend
from flametune.engine.pool.base import Flight, Pool
from flametune.engine.pool.plan import Plan, make_plan
from flametune.engine.settings.knobs import Tuning
from flametune.engine.settings.schema import Settings, Slo
from flametune.engine.workload.request import Request
from flametune.engine.workload.source import Workload

WINDOW_S = 5
WARM_UP_REQUESTS = 4
# All of a burst's prompts are in memory at once.
MAX_BURST_TOKENS = 10**9

Outputs = Callable[[str, Flight], None]


class Rig:
    """Settings that differ only in knobs or workload share a pool. Other pools take turns on the cards."""

    def __init__(self, uses: Sequence[Settings] = (), listener: Listener | None = None, *, turns: bool = False) -> None:
        """`uses` are the settings to come. With `turns`, a pool that is not in use sleeps instead of closing."""
        self.uses, self._listener, self._turns = list(uses), listener, turns
        self.meter = Meter()
        self.settings = Settings()
        self.outputs: Outputs | None = None
        self._pool: Pool | None = None
        self._pools: list[Pool] = []
        self._plans: list[Plan] = []
        self._tokenizers: dict[str, Tokenizer] = {}
        self._workloads: dict[tuple[Any, ...], Workload] = {}
        self._warm: set[Pool] = set()
        self._began = time.monotonic()
        self._told: object = None

    async def __aenter__(self) -> Self:
        self._ticker = asyncio.create_task(self._tick())
        return self

    async def __aexit__(self, *_: object) -> None:
        self._ticker.cancel()
        await asyncio.shield(asyncio.gather(*(pool.close() for pool in self._pools)))

    @property
    def pool(self) -> Pool:
        if self._pool is None:
            raise RunError("No pool is running.")
        return self._pool

    def tell(self, event: AnyEvent) -> None:
        event.t = round(time.monotonic() - self._began, 3)
        if self._listener:
            self._listener(event)

    async def check(self, uses: Sequence[Settings]) -> None:
        """Read every workload of `uses` now, so that bad input is refused before an engine starts."""
        self.tell(Staged("reading the workload"))
        self.uses = list(uses)
        if self._pool and not self._pool.suits([use.tuning for use in uses]):
            # Without its plan, the pool is closed as soon as another is used.
            self._plans = [plan for plan in self._plans if plan is not self._pool.plan]
        kept = {id(await self.workload(settings)) for settings in uses}
        self._workloads = {key: load for key, load in self._workloads.items() if id(load) in kept}

    async def plan(self, settings: Settings) -> Plan:
        tunings = [use.tuning for use in (*self.uses, settings) if use.pool == settings.pool]
        for plan in self._plans:
            if plan.settings == settings.pool:
                return plan
        kind = backend(settings.pool.backend)
        plan = await asyncio.to_thread(lambda: make_plan(settings.pool, kind.count_gpus(settings.pool), tunings))
        self._plans.append(plan)
        return plan

    async def workload(self, settings: Settings) -> Workload:
        plan = await self.plan(settings)
        key = (settings.workload, plan.context, plan.tokenizer, plan.settings.vllm.get("chat_template"))
        if key not in self._workloads:
            tokenizer = functools.partial(self._tokenizer, plan)
            load = await asyncio.to_thread(
                Workload, settings.workload, plan.context, plan.shape.vocabulary, tokenizer, plan.kv_block
            )
            if settings.workload.arrival == "burst" and load.prompt_tokens > MAX_BURST_TOKENS:
                raise InputError(
                    f"A burst may hold {MAX_BURST_TOKENS:,} prompt tokens; set workload.limit or workload.arrival."
                )
            self._workloads[key] = load
        return self._workloads[key]

    async def use(self, settings: Settings) -> Pool:
        """Put the pool of these settings on the cards, and their knobs in force."""
        plan = await self.plan(settings)
        pool = next((pool for pool in self._pools if pool.plan is plan), None)
        if pool is None or pool is not self._pool:
            previous, self._pool = self._pool, None
            if previous and self._turns:
                await previous.sleep()
            elif previous:
                await self._close(previous)
            if pool:
                await pool.wake()
            else:
                pool = await self._start(plan, previous if self._turns else None)
            self._pool = pool
            self.tell(pool.describe())
        self.settings = settings
        self.tune(settings.tuning)
        return pool

    def tune(self, tuning: Tuning) -> None:
        """Change the knobs of the running pool. Whatever is being measured becomes mixed."""
        before = self.pool.values()
        self.pool.tune(tuning, self.settings.slo)
        self.settings = structs.replace(self.settings, tuning=tuning)
        if (values := self.pool.values()) != before:
            self.meter.mix()
        if values != self._told:
            self._told = values
            self.tell(Tuned(values))

    async def burst(
        self, settings: Settings, name: str, *, rate: float | None = None, within_s: float | None = None
    ) -> Summary:
        """Run the workload once, from cold.

        A `rate` replaces its arrivals with Poisson ones. After `within_s` it is aborted with TimeoutError.
        """
        load = await self.workload(settings)
        await self.use(settings)
        pool, mode = self.pool, "poisson" if rate else load.settings.arrival
        if pool not in self._warm:
            await self._warm_up(load)
        arrivals = load.arrivals(rate)
        ahead = await asyncio.to_thread(_make, arrivals, None if mode == "burst" else 1)
        arrivals = itertools.chain(ahead, arrivals)
        await pool.reset()
        traffic = Traffic(pool, lambda flight: self.outputs(name, flight) if self.outputs else None)
        ceiling = load.reusable_tokens / load.prompt_tokens if load.prefixes_known else None
        self.tell(Began(name, load.runnable, ceiling))
        with self.meter.tally(pool.plan.shards, self.settings.slo) as tally:
            try:
                async with (
                    asyncio.timeout(within_s),
                    contextlib.nullcontext() if mode == "burst" else self.windows(name),
                ):
                    if mode == "burst":
                        await traffic.burst([request for _, request in arrivals], tally.began)
                    elif mode == "concurrency":
                        await traffic.concurrent((request for _, request in arrivals), load.settings.concurrency)
                    else:
                        await traffic.timed(arrivals, tally.began)
            finally:
                traffic.abort()
        return self._publish(tally, name, "burst", tally.last - tally.began, load.skipped)

    @contextlib.asynccontextmanager
    async def windows(self, name: str) -> AsyncIterator[None]:
        """Summarize continuous traffic every few seconds."""

        async def measure() -> None:
            while True:
                with self.meter.tally(self.pool.plan.shards, self.settings.slo) as tally:
                    await asyncio.sleep(WINDOW_S)
                if tally.finished:
                    self._publish(tally, name, "window", time.monotonic() - tally.began, 0)

        task = asyncio.create_task(measure())
        try:
            yield
        finally:
            task.cancel()

    def _publish(self, tally: Tally, name: str, kind: str, seconds: float, skipped: int) -> Summary:
        pool = self.pool
        summary = tally.summary(
            name=name,
            kind=kind,
            device=pool.plan.device,
            emulated=pool.plan.emulated,
            tuning=pool.values(),
            cold=pool.cold,
            seconds=seconds,
            skipped=skipped,
            embedded=pool.embedded,
        )
        if tally.failed:
            self.tell(Noted(f"{tally.failed:,} requests failed.", problem=True, detail=tally.error))
        self._flush_tick()
        self.tell(Measured(summary))
        return summary

    def _tokenizer(self, plan: Plan) -> Tokenizer:
        key = f"{plan.tokenizer} {plan.settings.vllm}"
        if key not in self._tokenizers:
            self._tokenizers[key] = Tokenizer(plan.tokenizer, plan.settings.vllm)
        return self._tokenizers[key]

    async def _start(self, plan: Plan, other: Pool | None) -> Pool:
        plan.sleeps = self._turns and any(use.pool != plan.settings for use in self.uses)
        if other and plan.device == "gpu" and plan.sizes_kv_like(other.plan):
            plan.kv_blocks = other.kv_blocks
        self.tell(Staged("starting the engines"))
        pool = backend(plan.settings.backend)(
            plan, await asyncio.to_thread(self._tokenizer, plan), self.meter, self.tell
        )
        self._pools.append(pool)
        self.tell(pool.describe())
        try:
            await pool.start()
        except BaseException:
            await self._close(pool)
            raise
        # A full collection of everything imported so far would stall the load generator's clock.
        gc.collect()
        gc.freeze()
        return pool

    async def _close(self, pool: Pool) -> None:
        self._pools.remove(pool)
        self._plans = [plan for plan in self._plans if plan is not pool.plan]
        self._warm.discard(pool)
        await asyncio.shield(pool.close())

    async def _warm_up(self, load: Workload) -> None:
        """A few of the workload's own requests on every shard, outside any clock."""
        pool, count = self.pool, WARM_UP_REQUESTS * self.pool.plan.shards
        self.tell(Staged("warming up"))
        sample = await asyncio.to_thread(_make, load.arrivals(), count)
        requests = [
            structs.replace(
                request, max_tokens=min(request.max_tokens, 8), sampling=None, turn=None, after=None, document=None
            )
            for _, request in itertools.islice(itertools.cycle(sample), count)
        ]
        traffic = Traffic(pool, lambda _: None)
        pool.tune(Tuning(affinity=False), Slo())
        try:
            await traffic.burst(requests, time.monotonic())
        finally:
            traffic.abort()
            pool.tune(self.settings.tuning, self.settings.slo)
        self._warm.add(pool)

    def _flush_tick(self) -> None:
        if self._pool:
            self.tell(self.meter.tick(self._pool.backlog, self._pool.readings()))

    async def _tick(self) -> None:
        while True:
            await asyncio.sleep(TICK_S)
            self._flush_tick()


def _make(arrivals: Iterator[tuple[float, Request]], count: int | None) -> list[tuple[float, Request]]:
    """Make the prompts that are due at the start, before the clock starts."""
    first = list(itertools.islice(arrivals, count))
    for _, request in first:
        request.made()
    return first
