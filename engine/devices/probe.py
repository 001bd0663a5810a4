"""Reads what one engine costs its host and its cards."""

import contextlib
from collections.abc import Sequence

import psutil

from flametune.engine.devices.cards import Card
from flametune.engine.measure.events import CardReading, Reading
from flametune.engine.model.shape import GIB


class Probe:
    def __init__(self, pid: int, cards: Sequence[Card]) -> None:
        """Make it once the engine is up: the process tree is listed only here."""
        root = psutil.Process(pid)
        self.processes = [root, *root.children(recursive=True)]
        self._cards = cards
        self.read()  # psutil measures CPU from its previous call.

    def read(self) -> Reading:
        reading = Reading()
        with contextlib.suppress(psutil.Error):
            reading.cpu = round(sum(process.cpu_percent() for process in self.processes) / 100, 3)
            reading.host_gib = round(sum(process.memory_info().rss for process in self.processes) / GIB, 2)
        add_cards(reading, [_read_card(card) for card in self._cards])
        return reading


def add_cards(reading: Reading, cards: list[CardReading]) -> None:
    """A shard has its cards' mean use, and the sum of their memory and power."""
    use = _total([card.gpu for card in cards])
    reading.gpu = use and round(use / len(cards), 2)
    reading.gpu_gib = _total([card.gpu_gib for card in cards])
    reading.power_w = _total([card.power_w for card in cards])
    reading.cards = cards if len(cards) > 1 else []


def _read_card(card: Card) -> CardReading:
    used = card.memory("used")
    return CardReading(gpu=card.use(), gpu_gib=used and round(used / GIB, 2), power_w=card.power_w())


def _total(values: list[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return round(sum(known), 2) if known and len(known) == len(values) else None
