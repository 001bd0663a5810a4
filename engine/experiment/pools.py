"""Plans and starts the pools of an experiment, and lets them take turns on the cards."""

import asyncio
import gc
from collections.abc import Sequence

from flametune.engine.errors import RunError
from flametune.engine.measure.events import Listener, Staged
from flametune.engine.measure.meter import Meter
from flametune.engine.model.tokenizer import Tokenizer
from flametune.engine.pool.backends import backend
from flametune.engine.pool.base import Pool
from flametune.engine.pool.plan import Plan, make_plan
from flametune.engine.settings.schema import Settings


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
        if self.current and not self.current.suits([use.tuning for use in uses]):
            # Without its plan, the pool is closed as soon as another is used.
            self._forget(self.current.plan)

    async def plan(self, settings: Settings) -> Plan:
        for plan in self._plans:
            if plan.settings == settings.pool:
                return plan
        tunings = [use.tuning for use in (*self.uses, settings) if use.pool == settings.pool]
        kind = backend(settings.pool.backend)
        plan = await asyncio.to_thread(lambda: make_plan(settings.pool, kind.count_gpus(settings.pool), tunings))
        self._plans.append(plan)
        return plan

    def tokenizer(self, plan: Plan) -> Tokenizer:
        key = f"{plan.tokenizer} {plan.settings.vllm}"
        if key not in self._tokenizers:
            self._tokenizers[key] = Tokenizer(plan.tokenizer, plan.settings.vllm)
        return self._tokenizers[key]

    async def use(self, settings: Settings) -> Pool:
        """Put the pool of these settings on the cards."""
        plan = await self.plan(settings)
        pool = next((pool for pool in self._started if pool.plan is plan), None)
        if pool and pool is self.current:
            return pool
        previous, self.current = self.current, None
        if previous and self._turns:
            await previous.sleep()
        elif previous:
            await self._close(previous)
        if pool:
            await pool.wake()
        else:
            pool = await self._start(plan, previous if self._turns else None)
        self.current = pool
        self._tell(pool.describe())
        return pool

    async def close(self) -> None:
        await asyncio.shield(asyncio.gather(*(pool.close() for pool in self._started)))

    async def _start(self, plan: Plan, other: Pool | None) -> Pool:
        plan.sleeps = self._turns and any(use.pool != plan.settings for use in self.uses)
        if other and plan.device == "gpu" and plan.sizes_kv_like(other.plan):
            plan.kv_blocks = other.kv_blocks
        self._tell(Staged("starting the engines"))
        tokenizer = await asyncio.to_thread(self.tokenizer, plan)
        pool = backend(plan.settings.backend)(plan, tokenizer, self._meter, self._tell)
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
        self._forget(pool.plan)
        await asyncio.shield(pool.close())

    def _forget(self, plan: Plan) -> None:
        self._plans = [other for other in self._plans if other is not plan]
