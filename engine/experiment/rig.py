"""Bundles what experiments work on: the pools, the workloads, the event stream and the settings in force."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Self

from msgspec import structs

from flametune.engine.experiment.pools import Pools
from flametune.engine.experiment.stream import Stream
from flametune.engine.experiment.warm_up import WarmUp
from flametune.engine.experiment.workloads import Workloads
from flametune.engine.measure.events import Listener, Staged, Tuned
from flametune.engine.pool.flight import Flight
from flametune.engine.pool.pool import Pool
from flametune.engine.settings.knobs import Tuning, Value
from flametune.engine.settings.schema import Settings

Outputs = Callable[[str, Flight], None]


class Rig:
    def __init__(self, uses: Sequence[Settings] = (), listener: Listener | None = None, *, turns: bool = False) -> None:
        """`uses` and `turns` are those of `Pools`."""
        self.stream = Stream(listener)
        self.meter, self.tell = self.stream.meter, self.stream.tell
        self.pools = Pools(uses, self.meter, self.tell, turns=turns)
        self.workloads = Workloads(self.pools)
        self.warm_up = WarmUp(self.tell)
        self.settings = Settings()
        self.outputs: Outputs | None = None
        self._told_knobs: dict[str, Value] | None = None
        self._closing = contextlib.AsyncExitStack()

    async def __aenter__(self) -> Self:
        self._closing.push_async_callback(self.pools.close)
        self._closing.enter_context(self.stream.alongside("ticker", self.stream.keep_ticking(self.pools)))
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._closing.aclose()

    @property
    def pool(self) -> Pool:
        return self.pools.running()

    async def check(self, uses: Sequence[Settings]) -> None:
        """Read every workload of `uses` now, so that bad input is refused before an engine starts."""
        self.tell(Staged("reading the workload"))
        self.pools.expect(uses)
        await self.workloads.expect(uses)

    async def use(self, settings: Settings) -> Pool:
        """Put the pool of these settings on the cards, and their knobs in force."""
        pool = await self.pools.use(settings)
        self.settings = settings
        self.tune(settings.tuning)
        return pool

    def tune(self, tuning: Tuning) -> None:
        """Change the knobs of the running pool. Whatever is being measured becomes mixed."""
        before = self.pool.values()
        self.pool.tune(tuning, self.settings.slo)
        self.settings = structs.replace(self.settings, tuning=tuning)
        knobs = self.pool.values()
        if knobs != before:
            self.meter.mix()
        if knobs != self._told_knobs:
            self._told_knobs = knobs
            self.tell(Tuned(knobs))
