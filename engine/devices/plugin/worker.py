"""What the emulated and cpu workers share: the KV layout that they describe to vLLM."""

from typing import Any

import torch
from vllm.utils.torch_utils import get_kv_cache_torch_dtype
from vllm.v1.core.single_type_kv_cache_manager import FullAttentionManager
from vllm.v1.kv_cache_interface import AttentionSpec
from vllm.v1.worker.worker_base import CompilationTimes, WorkerBase

from flametune.engine.model.shape import Shape


class HostWorker(WorkerBase):
    def init_device(self) -> None:
        self.device = torch.device("cpu")
        self.shape = Shape.of(self.model_config)
        self.cards = self.parallel_config.tensor_parallel_size
        self.kv_dtype = get_kv_cache_torch_dtype(self.cache_config.cache_dtype, self.model_config.dtype)

    def get_supported_tasks(self) -> tuple[str, ...]:
        return ("generate",)

    def get_supported_kv_cache_layouts(self) -> list[str]:
        return ["LBNHC"]

    def get_kv_cache_layer_configs(self) -> dict[str, Any]:
        spec = AttentionSpec(
            block_size=self.cache_config.block_size,
            num_kv_heads=self.shape.kv_heads_a_card(self.cards),
            head_size=self.shape.head_size,
            dtype=self.kv_dtype,
        )
        return {f"layers.{index}": FullAttentionManager.layer_config(spec) for index in range(self.shape.layers)}

    def update_max_model_len(self, max_model_len: int) -> None:
        self.model_config.max_model_len = max_model_len

    def compile_or_warm_up_model(self) -> CompilationTimes:
        return CompilationTimes(0.0, 0.0)

    # There is no card to hand over. vLLM itself pauses its scheduler and drops its prefix cache.
    def sleep(self, level: int = 1) -> None:
        pass

    def wake_up(self, tags: list[str] | None = None) -> None:
        pass

    def reset_encoder_cache(self) -> None:
        pass

    def synchronize_device(self) -> None:
        pass
