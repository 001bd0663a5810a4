"""The entry point that every vLLM process loads; it does nothing unless FLAMETUNE_DEVICE is set."""

import os

from flametune.engine.variables import DEVICE

PLATFORMS = {"emulated": "EmulatedPlatform", "cpu": "CpuPlatform", "none": "ReadingPlatform"}


def platform() -> str | None:
    name = PLATFORMS.get(os.environ.get(DEVICE, ""))
    return name and f"{__name__}.platforms.{name}"
