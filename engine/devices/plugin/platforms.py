"""Tells vLLM about the emulated and cpu devices."""

import os
from typing import TYPE_CHECKING, Any, ClassVar

import torch
from vllm.platforms.interface import Platform, PlatformEnum

from flametune.engine.devices.plugin.profiles import CPU_KV_BYTES, PROFILES, Profile
from flametune.engine.variables import PROFILE

if TYPE_CHECKING:
    from vllm.config import VllmConfig


def emulated_profile() -> Profile:
    return PROFILES[os.environ.get(PROFILE, "b200")]


class HostPlatform(Platform):
    _enum = PlatformEnum.OOT
    device_type = "cpu"
    worker: ClassVar[str]
    # Sampling options that the device's worker does not apply.
    refuses: ClassVar[tuple[str, ...]] = ("prompt_logprobs", "bad_words", "allowed_token_ids", "logprob_token_ids")

    def is_sleep_mode_available(self) -> bool:
        return True

    def is_cumem_allocator_available(self) -> bool:
        return True

    @classmethod
    def is_pin_memory_available(cls) -> bool:
        return False

    @classmethod
    def import_kernels(cls) -> None:
        pass

    @classmethod
    def check_and_update_config(cls, vllm_config: "VllmConfig") -> None:
        vllm_config.parallel_config.worker_cls = cls.worker

    @classmethod
    def pre_register_and_update(cls, parser: Any = None) -> None:
        os.environ.setdefault("VLLM_NO_USAGE_STATS", "1")

    @classmethod
    def validate_request(cls, processed_inputs: Any, params: Any) -> None:
        from vllm.exceptions import VLLMValidationError

        for name in cls.refuses:
            if getattr(params, name, None) not in (None, []):
                raise VLLMValidationError(f"The {cls.device_name} device does not support {name}.", parameter=name)


class EmulatedPlatform(HostPlatform):
    device_name = "emulated"
    worker = "flametune.engine.devices.plugin.emulated.EmulatedWorker"
    refuses = (*HostPlatform.refuses, "logprobs", "structured_outputs")

    @classmethod
    def get_device_name(cls, device_id: int = 0) -> str:
        return emulated_profile().name

    @classmethod
    def get_device_total_memory(cls, device_id: int = 0) -> int:
        return emulated_profile().memory

    @classmethod
    def check_and_update_config(cls, vllm_config: "VllmConfig") -> None:
        super().check_and_update_config(vllm_config)
        # One worker stands for all the ranks of a shard, which take each step together.
        vllm_config.parallel_config.distributed_executor_backend = "uni"


class ReadingPlatform(HostPlatform):
    """For a process that only reads models and renders prompts."""

    device_name = "none"
    worker = f"{__name__}.NoWorker"
    # The card that questions about vLLM's defaults are answered for.
    card: ClassVar[Profile] = PROFILES["b200"]

    @classmethod
    def get_device_name(cls, device_id: int = 0) -> str:
        return cls.card.name

    @classmethod
    def get_device_total_memory(cls, device_id: int = 0) -> int:
        return cls.card.memory


class NoWorker:
    def __init__(self, **_: Any) -> None:
        raise RuntimeError("flametune loaded vLLM in this process to read a model; run your engine in another one.")


class CpuPlatform(HostPlatform):
    device_name = "cpu"
    worker = "flametune.engine.devices.plugin.cpu.CpuWorker"

    @property
    def supported_dtypes(self) -> list[torch.dtype]:
        return [torch.float32]

    @classmethod
    def get_device_name(cls, device_id: int = 0) -> str:
        return "CPU"

    @classmethod
    def get_device_total_memory(cls, device_id: int = 0) -> int:
        return CPU_KV_BYTES

    @classmethod
    def check_and_update_config(cls, vllm_config: "VllmConfig") -> None:
        super().check_and_update_config(vllm_config)
        if vllm_config.parallel_config.world_size > 1:
            raise ValueError("The cpu device has no tensor parallelism")
        # The forward pass runs in the scheduler's own thread, so there is nothing to overlap.
        vllm_config.scheduler_config.async_scheduling = False
