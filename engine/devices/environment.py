"""The variables that put an engine on its device, keep it on this machine and stop it reporting."""

import os
from pathlib import Path

from flametune.engine.devices.cards import Card
from flametune.engine.devices.plugin import DEVICE, PROFILE

PRIVATE = {
    "VLLM_NO_USAGE_STATS": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    # Without these, vLLM finds its address by opening a socket to a public one, and torch listens on it.
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "NCCL_SOCKET_IFNAME": "lo",
}
VLLM_MEMORY_SHARE = 0.92


def device_environment(device: str, profile: str, index: int, shards: int, card: Card | None) -> dict[str, str]:
    if card is None:
        # Shards that each took every core would spend their time waiting for one another.
        threads = os.environ.get("OMP_NUM_THREADS") or str(max(len(os.sched_getaffinity(0)) // shards, 1))
        return {**PRIVATE, DEVICE: device, PROFILE: profile, "CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": threads}
    # Separate engines would race for the same compile cache folder.
    cache = Path(os.environ.get("VLLM_CACHE_ROOT") or Path.home() / ".cache/vllm", f"flametune-shard-{index}")
    return {**PRIVATE, DEVICE: "", "CUDA_VISIBLE_DEVICES": card.uuid, "VLLM_CACHE_ROOT": str(cache)}


def memory_share(flags: list[str]) -> float:
    """The share of a card that must be free for an engine with these flags."""
    given = [flag.partition("=")[2] for flag in flags if flag.startswith("--gpu-memory-utilization=")]
    return float(given[-1]) if given else VLLM_MEMORY_SHARE
