"""The variables that put an engine on its device, keep it on this machine and stop it reporting."""

import os
from collections.abc import Sequence
from pathlib import Path

from flametune.engine.devices.cards import Card
from flametune.engine.devices.toolkit import toolkit_variables
from flametune.engine.variables import DEVICE, PRIVATE, PROFILE


def host_environment(device: str, profile: str, shards: int) -> dict[str, str]:
    # Shards that each took every core would spend their time waiting for one another.
    threads = os.environ.get("OMP_NUM_THREADS") or str(max(len(os.sched_getaffinity(0)) // shards, 1))
    return {**PRIVATE, DEVICE: device, PROFILE: profile, "CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": threads}


def gpu_environment(cards: Sequence[Card], index: int) -> dict[str, str]:
    # Separate engines would race for the same compile cache folder.
    cache = Path(os.environ.get("VLLM_CACHE_ROOT") or Path.home() / ".cache/vllm", f"flametune-shard-{index}")
    return {
        **PRIVATE,
        **toolkit_variables(),
        DEVICE: "",
        "CUDA_VISIBLE_DEVICES": ",".join(card.uuid for card in cards),
        "VLLM_CACHE_ROOT": str(cache),
    }
