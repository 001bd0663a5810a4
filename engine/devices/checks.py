"""Finds in a moment what would otherwise fail, or be slow, only after minutes of loading weights."""

import ctypes
import os
import shutil
from collections.abc import Sequence

from flametune.engine.devices import toolkit
from flametune.engine.devices.cards import Card
from flametune.engine.errors import RunError
from flametune.engine.model.shape import GIB

SHARED_MEMORY = "/dev/shm"
# A desktop, or a sleeping engine, uses less than this share of a card.
BUSY_SHARE = 0.15
# vLLM uses FlashInfer's compiled kernels from Hopper on.
FIRST_WITH_KERNELS = 9


def check_machine(cards: Sequence[Card], shared_bytes: int) -> list[str]:
    """Raises what would stop vLLM too, and returns advice on the rest."""
    _check_driver()
    _check_shared_memory(shared_bytes)
    return [*_check_kernels(cards), *_check_free_memory(cards)]


def _check_driver() -> None:
    """The library is asked, and not NVML, since a compatibility package replaces only the library."""
    runtime, version = toolkit.installed("nvidia-cuda-runtime"), ctypes.c_int()
    if not runtime or os.environ.get("VLLM_ENABLE_CUDA_COMPATIBILITY"):
        return
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        raise RunError(
            "The NVIDIA driver's libcuda.so.1 is missing; in a container, give it the compute capability"
        ) from None
    needed = int(runtime.partition(".")[0])
    answered = hasattr(driver, "cuDriverGetVersion") and driver.cuDriverGetVersion(ctypes.byref(version)) == 0
    if answered and (offered := version.value // 1000) < needed:
        raise RunError(f"The NVIDIA driver supports CUDA {offered}, but vLLM's PyTorch needs {needed}; upgrade it")


def _check_shared_memory(needed: int) -> None:
    if os.path.isdir(SHARED_MEMORY) and (free := shutil.disk_usage(SHARED_MEMORY).free) < needed:
        raise RunError(
            f"{SHARED_MEMORY} has {free / 2**20:,.0f} MiB free, but several cards a shard or KV offload need "
            f"{needed / 2**20:,.0f} MiB here; in Docker, add --ipc=host or raise --shm-size"
        )


def _check_kernels(cards: Sequence[Card]) -> list[str]:
    wanted = toolkit.installed("flashinfer-python")
    found = {toolkit.installed(package) for package in toolkit.KERNEL_PACKAGES}
    if not wanted or found == {wanted}:
        return []
    if found - {wanted, None} and not os.environ.get("FLASHINFER_DISABLE_VERSION_CHECK"):
        raise RunError(f"The installed kernels are not those of FlashInfer {wanted}; run: {toolkit.INSTALL_KERNELS}")
    if all((card.generation() or 0) < FIRST_WITH_KERNELS for card in cards):
        return []
    if not toolkit.has_host_compiler():
        raise RunError(
            f"There are no compiled kernels, and no C++ compiler to build them; run: {toolkit.INSTALL_KERNELS}"
        )
    return [
        f"vLLM will build its kernels as it starts, which takes minutes; to spare that, run: {toolkit.INSTALL_KERNELS}"
    ]


def _check_free_memory(cards: Sequence[Card]) -> list[str]:
    """By default vLLM sizes its cache from what is free, so it accepts a busy card without a word."""
    advice = []
    for card in cards:
        total, free = card.memory("total"), card.memory("free")
        if total and free is not None and free < (1 - BUSY_SHARE) * total:
            advice.append(
                f"{card.name} {card.uuid} is busy, with {free / GIB:.0f} of {total / GIB:.0f} GiB free, so its "
                "KV cache will be small and its times uneven; free it, or change CUDA_VISIBLE_DEVICES."
            )
    return advice
