"""Runs a few requests on a new pool, so that what happens only once lands in no measurement."""

import asyncio
import itertools
from weakref import WeakSet

from msgspec import structs

from flametune.engine import clock
from flametune.engine.experiment.traffic import Traffic, make_ahead
from flametune.engine.measure.events import Listener, Staged
from flametune.engine.pool.base import Pool
from flametune.engine.settings.knobs import Tuning
from flametune.engine.settings.schema import Settings, Slo
from flametune.engine.workload.source import Workload

REQUESTS_PER_SHARD = 4


class WarmUp:
    def __init__(self, tell: Listener) -> None:
        self._tell = tell
        self._warm: WeakSet[Pool] = WeakSet()

    async def ensure(self, pool: Pool, load: Workload, settings: Settings) -> None:
        """Send a few of the workload's own requests to every shard, once a pool. It is left on `settings`."""
        if pool in self._warm:
            return
        self._tell(Staged("warming up"))
        count = REQUESTS_PER_SHARD * pool.plan.shards
        sample = await asyncio.to_thread(make_ahead, load.arrivals(), count)
        requests = [
            structs.replace(
                request, max_tokens=min(request.max_tokens, 8), sampling=None, turn=None, after=None, document=None
            )
            for _, request in itertools.islice(itertools.cycle(sample), count)
        ]
        traffic = Traffic(pool, lambda _: None)
        pool.tune(Tuning(affinity=False), Slo())
        try:
            await traffic.burst(requests, clock.now())
        finally:
            traffic.abort()
            pool.tune(settings.tuning, settings.slo)
        self._warm.add(pool)
