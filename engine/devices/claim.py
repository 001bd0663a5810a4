"""One engine's hold on its cards, from before it starts until its memory is free again."""

import socket
import time

from flametune.engine.devices.cards import Card, visible_cards
from flametune.engine.errors import RunError

# What a card's use may differ by with nothing of ours on it.
SLACK_BYTES = 256 * 2**20
# Memory that has not moved for this long belongs to somebody else.
STEADY_S = 3
LONGEST_WAIT_S = 60


class Claim:
    def __init__(self, pool_id: str, index: int, count: int) -> None:
        """Take `count` neighbouring cards that no other shard of this pool has.

        Flame counts GPUs but assigns none, so the shards of one machine must settle it among themselves.
        """
        cards = visible_cards()
        groups = [cards[start : start + count] for start in range(0, len(cards) - count + 1, count)]
        for offset in range(len(groups)):
            self.cards: list[Card] = groups[(index + offset) % len(groups)]
            self._lock = socket.socket(socket.AF_UNIX)
            try:
                self._lock.bind(f"\0flametune-{pool_id}-{self.cards[0].uuid}")
            except OSError:
                self._lock.close()
            else:
                self._used_before = self._used()
                return
        raise RunError(f"{socket.gethostname()} has no cards left for this shard; lower pool.shards")

    def release(self) -> None:
        """The driver frees a dead engine's memory over seconds, and the next engine would size its cache by it."""
        began = moved = time.monotonic()
        used = self._used()
        while used > self._used_before + SLACK_BYTES:
            time.sleep(0.1)
            now, before, used = time.monotonic(), used, self._used()
            moved = now if used < before else moved
            if now - moved > STEADY_S or now - began > LONGEST_WAIT_S:
                break
        self._lock.close()

    def _used(self) -> float:
        return sum(card.memory("used") or 0 for card in self.cards)
