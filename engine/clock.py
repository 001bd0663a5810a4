"""The one clock, which is the event loop's. Pool, traffic and meter read no other."""

import asyncio
import time
from collections.abc import Coroutine
from typing import Any, TypeVar

import uvloop

T = TypeVar("T")


def now() -> float:
    return asyncio.get_running_loop().time()


class RealTimeLoop(uvloop.Loop):
    def time(self) -> float:
        """uvloop's own reading is of the same clock, but in whole milliseconds and once a turn."""
        return time.monotonic()


def run(work: Coroutine[Any, Any, T]) -> T:
    with asyncio.Runner(loop_factory=RealTimeLoop) as runner:
        return runner.run(work)
