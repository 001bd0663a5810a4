"""The entry point that every vLLM process loads; it does nothing unless FLAMETUNE_DEVICE is set."""

import os

DEVICE = "FLAMETUNE_DEVICE"
PROFILE = "FLAMETUNE_PROFILE"


def platform() -> str | None:
    name = {"emulated": "EmulatedPlatform", "cpu": "CpuPlatform"}.get(os.environ.get(DEVICE, ""))
    return name and f"flametune.engine.devices.plugin.platforms.{name}"
