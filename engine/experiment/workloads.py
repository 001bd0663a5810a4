"""Reads each workload of an experiment once, and keeps it for the bursts to come."""

import asyncio
import functools
from collections import OrderedDict
from collections.abc import Sequence
from typing import Any

from msgspec import structs

from flametune.engine.errors import InputError
from flametune.engine.experiment.pools import Pools
from flametune.engine.settings.schema import Settings, WorkloadSettings
from flametune.engine.workload.source import Workload

# All of a burst's prompts are in memory at once.
MAX_BURST_TOKENS = 10**9
# Kept beside those of the settings to come: one pair's draws.
SPARE_WORKLOADS = 2


class Workloads:
    def __init__(self, pools: Pools) -> None:
        self._pools = pools
        self._read: OrderedDict[tuple[Any, ...], Workload] = OrderedDict()

    async def get(self, settings: Settings, draw: int = 0) -> Workload:
        """Draw 0 has the settings' own seed, and each later one the next."""
        wanted = _drawn(settings.workload, draw)
        plan = await self._pools.plan(settings)
        key = (wanted, plan.context, plan.tokenizer, plan.model, str(plan.settings.vllm))
        if key not in self._read:
            load = await asyncio.to_thread(
                Workload,
                wanted,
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
        self._read.move_to_end(key)
        if len(self._read) > len(self._pools.uses) + SPARE_WORKLOADS:
            self._read.popitem(last=False)
        return self._read[key]

    async def expect(self, uses: Sequence[Settings]) -> None:
        """Read the workloads of `uses`, and forget all others."""
        wanted = [await self.get(settings) for settings in uses]
        self._read = OrderedDict((key, load) for key, load in self._read.items() if load in wanted)


def _drawn(load: WorkloadSettings, draw: int) -> WorkloadSettings:
    leaves_nothing_to_chance = load.file and not load.shuffle and load.arrival != "poisson"
    return load if leaves_nothing_to_chance else structs.replace(load, seed=(load.seed + draw) % 2**63)
