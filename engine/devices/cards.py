"""Finds the NVIDIA cards that this process may use, and reads them through NVML."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pynvml

from flametune.engine.errors import InputError, RunError

PCI_DEVICES = Path("/sys/bus/pci/devices")


@dataclass(frozen=True)
class Card:
    """A whole GPU. Shards get its UUID, so they run on the very card that is read."""

    uuid: str
    name: str
    handle: Any

    def use(self) -> float | None:
        return self._read(lambda: pynvml.nvmlDeviceGetUtilizationRates(self.handle).gpu / 100)

    def power_w(self) -> float | None:
        return self._read(lambda: pynvml.nvmlDeviceGetPowerUsage(self.handle) / 1000)

    def memory(self, which: str) -> float | None:
        """Bytes that are `total`, `used` or `free`."""
        return self._read(lambda: getattr(pynvml.nvmlDeviceGetMemoryInfo(self.handle), which))

    def generation(self) -> float | None:
        """The major compute capability: 9 for Hopper, 10 for Blackwell."""
        return self._read(lambda: pynvml.nvmlDeviceGetCudaComputeCapability(self.handle)[0])

    @staticmethod
    def _read(reading: Callable[[], float]) -> float | None:
        try:
            return reading()
        except pynvml.NVMLError:
            return None


def visible_cards() -> list[Card]:
    """The cards that CUDA_VISIBLE_DEVICES selects. Numbers count as in nvidia-smi."""
    chosen = os.environ.get("CUDA_VISIBLE_DEVICES")
    if chosen is not None and chosen.strip() in ("", "-1", "NoDevFiles"):
        return []
    try:
        pynvml.nvmlInit()
        cards = [_card(pynvml.nvmlDeviceGetHandleByIndex(index)) for index in range(pynvml.nvmlDeviceGetCount())]
    except pynvml.NVMLError as error:
        absent = error.value in (pynvml.NVML_ERROR_LIBRARY_NOT_FOUND, pynvml.NVML_ERROR_DRIVER_NOT_LOADED)
        if absent and not _has_nvidia_hardware():
            return []
        raise RunError(
            f"This machine has an NVIDIA GPU, but its driver does not answer ({error}); "
            "repair the driver, or ask for pool.device=emulated."
        ) from None
    if chosen is None:
        return cards
    return list(
        {card.uuid: card for card in (_select(word.strip(), cards) for word in chosen.split(",") if word)}.values()
    )


def _card(handle: Any) -> Card:
    return Card(pynvml.nvmlDeviceGetUUID(handle), pynvml.nvmlDeviceGetName(handle).removeprefix("NVIDIA "), handle)


def _select(word: str, cards: list[Card]) -> Card:
    if word.isdecimal():
        matches = cards[int(word) : int(word) + 1]
    elif word.startswith("MIG-"):
        raise InputError(
            f"CUDA_VISIBLE_DEVICES holds the MIG slice {word}, whose number vLLM would take for a card's; "
            "name whole cards."
        )
    else:
        matches = [card for card in cards if card.uuid.startswith(word)]
    if len(matches) != 1:
        raise InputError(f"CUDA_VISIBLE_DEVICES holds {word!r}, which is not one card of `nvidia-smi -L`.")
    return matches[0]


def _has_nvidia_hardware() -> bool:
    return any(
        (device / "vendor").read_text().strip() == "0x10de" and (device / "class").read_text().startswith("0x03")
        for device in PCI_DEVICES.glob("*")
    )
