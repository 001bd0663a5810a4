"""Tells from equal stretches of steady traffic whether a pool keeps up with it, within the SLO."""

from dataclasses import dataclass
from enum import Enum, auto

# This share of the requests must meet the SLO.
SHARE = 0.95
MOST_STRETCHES = 8
# Growth is the share of the arrivals that stay in the queue.
SETTLED_GROWTH = 0.02
CLEAR_GROWTH = 0.25
# Shares of misses that are so far from the limit that more traffic would not change the answer.
FEW_MISSES = 0.01
MANY_MISSES = 0.2


class Finding(Enum):
    SETTLED = auto()
    GROWING = auto()
    MISSING = auto()


@dataclass
class Stretch:
    sent: int = 0
    # The sum, over its arrivals, of the requests that were unfinished at the time.
    queued: float = 0
    landed: int = 0
    missed: int = 0


class Settling:
    def __init__(self, stretch_requests: int) -> None:
        self._size = stretch_requests
        self._stretches = [Stretch()]
        self._unfinished = 0

    def sent(self, overdue: float) -> Finding | None:
        """Count an arrival, and say what is known by now. `overdue` more were due, but have not left yet."""
        if self._stretches[-1].sent == self._size:
            self._stretches.append(Stretch())
        latest = self._stretches[-1]
        self._unfinished += 1
        latest.sent += 1
        latest.queued += self._unfinished + overdue
        if sum(stretch.missed for stretch in self._stretches) > MANY_MISSES * self._size * len(self._stretches):
            return Finding.MISSING
        return self._judge() if latest.sent == self._size else None

    def landed(self, *, met: bool) -> None:
        self._unfinished -= 1
        self._stretches[-1].landed += 1
        self._stretches[-1].missed += not met

    @property
    def share_met(self) -> float:
        """The first stretch is left out once there are others, since it began with an empty queue."""
        later = self._stretches[1:]
        counted = later if sum(stretch.landed for stretch in later) >= self._size / 2 else self._stretches
        landed = sum(stretch.landed for stretch in counted)
        return 1 - sum(stretch.missed for stretch in counted) / landed if landed else 0.0

    def _judge(self) -> Finding | None:
        count = len(self._stretches)
        if count < 3:
            return None
        growth = self._growth()
        if growth > CLEAR_GROWTH:
            return Finding.GROWING
        if count == MOST_STRETCHES:
            return Finding.GROWING if growth > SETTLED_GROWTH else Finding.SETTLED
        if growth <= SETTLED_GROWTH / 2 and 1 - self.share_met <= FEW_MISSES:
            return Finding.SETTLED
        return None

    def _growth(self) -> float:
        """Over the later half of the traffic, when a queue that settles has had time to."""
        apart = len(self._stretches) // 2
        rise = (self._stretches[-1].queued - self._stretches[-1 - apart].queued) / self._size
        return rise / (apart * self._size)
