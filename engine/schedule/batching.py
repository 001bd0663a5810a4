"""Forms one shard's batches, and holds them back when admission is not async."""

from collections import OrderedDict
from typing import Generic, TypeVar

from flametune.engine.settings.knobs import Tuning

T = TypeVar("T")


class Batcher(Generic[T]):
    def __init__(self) -> None:
        self._forming: OrderedDict[int, tuple[float, T]] = OrderedDict()
        self.sent: dict[int, T] = {}

    def __len__(self) -> int:
        return len(self._forming)

    def add(self, number: int, item: T, since: float) -> None:
        """`since` is when the request arrived: time spent in the backlog counts towards the window."""
        self._forming[number] = (since, item)

    def remove(self, number: int) -> bool:
        """The request ended or was withdrawn. Returns whether it had been sent."""
        self._forming.pop(number, None)
        return self.sent.pop(number, None) is not None

    def due(self, tuning: Tuning) -> float | None:
        """When the next batch may leave; None while there is none, or the shard must first finish."""
        if not self._forming or (self.sent and not tuning.async_admission):
            return None
        arrivals = (since for since, _ in self._forming.values())
        if len(self._forming) >= tuning.batch_limit:
            return next(arrivals)
        return min(arrivals) + tuning.batch_window_ms / 1000

    def take(self, tuning: Tuning) -> list[T]:
        batch: list[T] = []
        while self._forming and len(batch) < tuning.batch_limit:
            number, (_, item) = self._forming.popitem(last=False)
            self.sent[number] = item
            batch.append(item)
        return batch
