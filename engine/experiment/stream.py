"""The event stream of a run: it stamps each event, hands it to the listener, and ticks."""

import asyncio
import contextlib
import logging
from collections.abc import Coroutine, Iterator
from typing import Any

from flametune.engine import clock
from flametune.engine.errors import first_line
from flametune.engine.experiment.pools import Pools
from flametune.engine.measure.events import TICK_S, AnyEvent, Listener, Noted
from flametune.engine.measure.listener import SafeListener
from flametune.engine.measure.meter import Meter
from flametune.engine.pool.pool import Pool

log = logging.getLogger(__name__)


class Stream:
    def __init__(self, listener: Listener | None) -> None:
        self.meter = Meter()
        self._listener = SafeListener(listener)
        self._began = clock.now()

    def tell(self, event: AnyEvent) -> None:
        event.t = round(clock.now() - self._began, 3)
        self._listener(event)

    def tick(self, pool: Pool | None) -> None:
        if pool:
            self.tell(self.meter.tick(pool.backlog, pool.readings()))

    async def keep_ticking(self, pools: Pools) -> None:
        while True:
            await asyncio.sleep(TICK_S)
            self.tick(pools.current)

    @contextlib.contextmanager
    def alongside(self, name: str, work: Coroutine[Any, Any, None]) -> Iterator[None]:
        """Run `work` until the block ends. If it fails before that, the user is told."""

        def report(task: asyncio.Task[None]) -> None:
            if not task.cancelled() and (error := task.exception()):
                log.error("The %s stopped.", name, exc_info=error)
                self.tell(Noted(f"The {name} stopped on an internal error.", problem=True, detail=first_line(error)))

        task = asyncio.create_task(work)
        task.add_done_callback(report)
        try:
            yield
        finally:
            task.cancel()
