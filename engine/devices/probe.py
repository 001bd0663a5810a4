"""Reads what one engine costs its host and its card."""

import contextlib

import psutil

from flametune.engine.devices.cards import Card
from flametune.engine.measure.events import Reading
from flametune.engine.model.shape import GIB


class Probe:
    def __init__(self, pid: int, card: Card | None) -> None:
        """Make it once the engine is up: the process tree is listed only here."""
        root = psutil.Process(pid)
        self._processes = [root, *root.children(recursive=True)]
        self._card = card
        self.read()  # psutil measures CPU from its previous call.

    def read(self) -> Reading:
        reading = Reading()
        with contextlib.suppress(psutil.Error):
            reading.cpu = round(sum(process.cpu_percent() for process in self._processes) / 100, 3)
            reading.host_gib = round(sum(process.memory_info().rss for process in self._processes) / GIB, 2)
        if self._card:
            used = self._card.memory("used")
            reading.gpu, reading.power_w = self._card.use(), self._card.power_w()
            reading.gpu_gib = None if used is None else round(used / GIB, 2)
        return reading
