"""Plans and starts the pools of an experiment, and lets them take turns on the cards."""

import asyncio
import gc
from collections.abc import Sequence
from dataclasses import replace

from flametune.engine.errors import InputError, RunError
from flametune.engine.measure.events import Listener, Noted, Staged
from flametune.engine.measure.meter import Meter
from flametune.engine.model.tokenizer import Tokenizer
from flametune.engine.pool.backends import backend
from flametune.engine.pool.knobs import schedules
from flametune.engine.pool.plan import Plan
from flametune.engine.pool.pool import Pool
from flametune.engine.settings.schema import PoolSettings, Settings


class Pools:
    """Settings that differ only in knobs or workload share a pool. One pool at a time has the cards."""

    def __init__(self, uses: Sequence[Settings], meter: Meter, tell: Listener, *, turns: bool = False) -> None:
        """`uses` are the settings to come. With `turns`, a pool that is not in use sleeps instead of closing."""
        self.uses = list(uses)
        self.current: Pool | None = None
        self._meter, self._tell, self._turns = meter, tell, turns
        self._started: list[Pool] = []
        self._plans: list[Plan] = []
        self._tokenizers: dict[str, Tokenizer] = {}

    def running(self) -> Pool:
        if self.current is None:
            raise RunError("No pool is running.")
        return self.current

    def expect(self, uses: Sequence[Settings]) -> None:
        """Replace the settings to come."""
        self.uses = list(uses)

    async def plan(self, settings: Settings) -> Plan:
        for plan in self._plans:
            if plan.settings == settings.pool:
                return plan
        schedules(settings.pool)  # It refuses a scheduler that the back end cannot have.
        plan = await asyncio.to_thread(backend(settings.pool.backend).plan, settings.pool)
        for warning in plan.warnings:
            self._tell(Noted(warning, problem=True))
        self._plans.append(plan)
        return plan

    def tokenizer(self, plan: Plan) -> Tokenizer:
        key = f"{plan.model} {plan.tokenizer} {plan.settings.vllm}"
        if key not in self._tokenizers:
            self._tokenizers[key] = plan.load_tokenizer()
        return self._tokenizers[key]

    async def use(self, settings: Settings) -> Pool:
        """Put the pool of these settings on the cards."""
        pool = next((pool for pool in self._started if pool.plan.settings == settings.pool), None)
        if pool and not pool.suits(use.tuning for use in self._uses_of(settings.pool)):
            await self._close(pool)
            pool = None
        if pool and pool is self.current:
            return pool
        plan = await self.plan(settings)
        await self._make_room(plan)
        if pool:
            await pool.wake()
        else:
            pool = await self._start_or_stop_sleeping(plan, settings)
        self.current = pool
        self._tell(pool.describe())
        return pool

    async def close(self) -> None:
        await asyncio.shield(asyncio.gather(*map(self._close, list(self._started))))

    def _uses_of(self, pool: PoolSettings) -> list[Settings]:
        return [use for use in self.uses if use.pool == pool]

    async def _make_room(self, plan: Plan) -> None:
        previous, self.current = self.current, None
        if previous and self._may_sleep(previous, plan):
            await previous.sleep()
        elif previous:
            await self._close(previous)

    def _may_sleep(self, pool: Pool, following: Plan) -> bool:
        """On GPUs, a pool is closed and started again where its sleep would leave the next one no place."""
        if not self._turns or pool.plan.device != "gpu":
            return self._turns
        same_cluster = pool.backend.keeps_places and pool.plan.settings.backend == following.settings.backend
        return pool.plan.sleeps and pool.backend.can_sleep and not same_cluster

    async def _start_or_stop_sleeping(self, plan: Plan, settings: Settings) -> Pool:
        """Sleeping costs a share of each card, which a large model may need."""
        sleeps = self._turns and any(use.pool != plan.settings for use in self.uses)
        plan = replace(plan, uses=(settings, *self._uses_of(settings.pool)), sleeps=sleeps)
        try:
            return await self._start(plan)
        except RunError as error:
            if not sleeps or plan.device != "gpu" or isinstance(error, InputError):
                raise
            fallback = "A pool failed to start with room left for sleeping, so the pools take turns by restarting."
            self._tell(Noted(fallback, detail=str(error)))
        self._turns = False
        await self.close()
        return await self._start(replace(plan, sleeps=False))

    async def _start(self, plan: Plan) -> Pool:
        self._tell(Staged("starting the engines"))
        pool = Pool(plan, await asyncio.to_thread(self.tokenizer, plan), self._meter, self._tell)
        self._started.append(pool)
        self._tell(pool.describe())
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
        self._started.remove(pool)
        if pool is self.current:
            self.current = None
        await asyncio.shield(pool.close())
