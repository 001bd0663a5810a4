"""Summarizes continuous traffic every few seconds."""

import asyncio
from contextlib import AbstractContextManager

from flametune.engine import clock
from flametune.engine.experiment.publish import publish
from flametune.engine.experiment.rig import Rig

WINDOW_S = 5


def windows(rig: Rig, name: str) -> AbstractContextManager[None]:
    """Publish one window after another while the block runs."""
    return rig.stream.alongside("measuring of windows", _measure(rig, name))


async def _measure(rig: Rig, name: str) -> None:
    while True:
        with rig.meter.tally(rig.pool.size, rig.settings.slo) as tally:
            await asyncio.sleep(WINDOW_S)
        if tally.finished:
            publish(rig, tally, name=name, kind="window", seconds=clock.now() - tally.began)
