"""Reads each workload of an experiment once, and keeps it for the bursts to come."""

import asyncio
import functools
from collections.abc import Sequence
from typing import Any

from flametune.engine.errors import InputError
from flametune.engine.experiment.pools import Pools
from flametune.engine.settings.schema import Settings
from flametune.engine.workload.source import Workload

# All of a burst's prompts are in memory at once.
MAX_BURST_TOKENS = 10**9


class Workloads:
    def __init__(self, pools: Pools) -> None:
        self._pools = pools
        self._read: dict[tuple[Any, ...], Workload] = {}

    async def get(self, settings: Settings) -> Workload:
        plan = await self._pools.plan(settings)
        key = (settings.workload, plan.context, plan.tokenizer, plan.model, str(plan.settings.vllm))
        if key not in self._read:
            load = await asyncio.to_thread(
                Workload,
                settings.workload,
                context=plan.context,
                vocabulary=plan.vocabulary,
                tokenizer=functools.partial(self._pools.tokenizer, plan),
                kv_block=plan.kv_block,
            )
            if settings.workload.arrival == "burst" and load.prompt_tokens > MAX_BURST_TOKENS:
                raise InputError(
                    f"A burst may hold {MAX_BURST_TOKENS:,} prompt tokens; set workload.limit or workload.arrival."
                )
            self._read[key] = load
        return self._read[key]

    async def expect(self, uses: Sequence[Settings]) -> None:
        """Read the workloads of `uses`, and forget all others."""
        wanted = [await self.get(settings) for settings in uses]
        self._read = {key: load for key, load in self._read.items() if load in wanted}
