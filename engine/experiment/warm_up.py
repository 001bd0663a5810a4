"""Runs a discarded burst on a new pool, so that what happens only once lands in no measurement."""

import asyncio
import itertools
from weakref import WeakKeyDictionary

from msgspec import structs

from flametune.engine import clock
from flametune.engine.experiment.traffic import Traffic, make_ahead
from flametune.engine.measure.events import Listener, Staged
from flametune.engine.pool.pool import Pool
from flametune.engine.settings.knobs import Tuning
from flametune.engine.settings.schema import Settings, Slo, WorkloadSettings
from flametune.engine.workload.request import Request
from flametune.engine.workload.source import Workload

# A card builds or fetches kernels for each kind of batch that it meets, so it gets large ones that decode a while.
GPU_REQUESTS_PER_SHARD, GPU_OUTPUT_TOKENS = 256, 64
REQUESTS_PER_SHARD, OUTPUT_TOKENS = 4, 8


class WarmUp:
    def __init__(self, tell: Listener) -> None:
        self._tell = tell
        self._warmed: WeakKeyDictionary[Pool, set[WorkloadSettings | None]] = WeakKeyDictionary()

    async def ensure(self, pool: Pool, load: Workload, settings: Settings) -> None:
        """Once a pool, and on GPUs once for each shape of workload. The pool is left on `settings`."""
        on_gpus = pool.plan.device == "gpu"
        shape = structs.replace(load.settings, seed=0) if on_gpus else None
        if shape in self._warmed.setdefault(pool, set()):
            return
        self._tell(Staged("warming up"))
        requests = await asyncio.to_thread(_sample, load, pool.plan.shards, on_gpus)
        traffic = Traffic(pool, lambda _: None)
        pool.tune(Tuning(affinity=False, order="arrival"), Slo(), patient=True)
        try:
            await traffic.burst(requests, clock.now())
        finally:
            traffic.abort()
            pool.tune(settings.tuning, settings.slo)
        self._warmed[pool].add(shape)


def _sample(load: Workload, shards: int, on_gpus: bool) -> list[Request]:
    """The workload's first requests, with their own prompts and sampling, and some for every shard."""
    each, longest = (GPU_REQUESTS_PER_SHARD, GPU_OUTPUT_TOKENS) if on_gpus else (REQUESTS_PER_SHARD, OUTPUT_TOKENS)
    first = [request for _, request in make_ahead(load.arrivals(), each * shards)]
    count = max(len(first), REQUESTS_PER_SHARD * shards)
    return [
        structs.replace(
            request,
            max_tokens=min(request.max_tokens, longest),
            sampling={name: value for name, value in (request.sampling or {}).items() if name != "min_tokens"},
            turn=None,
            after=None,
        )
        for request in itertools.islice(itertools.cycle(first), count)
    ]
