"""A vLLM worker that waits as long as the roofline model says, and returns placeholder tokens."""

import itertools
import time
from typing import Any

from vllm.v1.core.sched.output import SchedulerOutput
from vllm.v1.outputs import EMPTY_MODEL_RUNNER_OUTPUT, AsyncModelRunnerOutput, ModelRunnerOutput

from flametune.engine.devices.dials import Dials
from flametune.engine.devices.plugin.platforms import emulated_profile
from flametune.engine.devices.plugin.worker import HostWorker
from flametune.engine.model.shape import GIB

# An ordinary word piece in every common vocabulary.
PLACEHOLDER = 1000


class Pending(AsyncModelRunnerOutput):
    """A step that the card is still working on, so that vLLM schedules the next one meanwhile."""

    def __init__(self, output: ModelRunnerOutput, due: float) -> None:
        self._output, self._due = output, due

    def get_output(self) -> ModelRunnerOutput:
        time.sleep(max(0.0, self._due - time.monotonic()))
        return self._output

    def get_kv_connector_output(self) -> None:
        return None


class EmulatedWorker(HostWorker):
    def load_model(self, *, load_dummy_weights: bool = False) -> None:
        if not self.shape.dense:
            raise ValueError("The emulated device models dense, unquantized models only")
        self._profile = emulated_profile()
        self._dials = Dials.open()
        self._prefill_lengths: dict[str, int] = {}
        self._free_at = 0.0
        share = self.shape.kv_heads_a_card(self.cards) / self.shape.kv_heads
        self._kv_bytes_a_token = share * self.shape.kv_values * self.kv_dtype.itemsize

    def determine_available_memory(self) -> int:
        room = self._profile.kv_bytes(self.shape, self.cards)
        wanted = self.cache_config.kv_cache_memory_bytes or room
        if not 0 < wanted <= room:
            raise ValueError(
                f"The model leaves {max(room, 0) / GIB:.0f} GiB for KV on an emulated {self._profile.name}; "
                "choose a smaller pool.model or pool.kv_gib, or raise pool.vllm.tensor_parallel_size"
            )
        self._dials.emulated_bytes = self.shape.weight_bytes // self.cards + wanted
        return wanted

    def initialize_from_config(self, kv_cache_config: Any) -> None:
        pass

    def execute_model(self, scheduler_output: SchedulerOutput) -> ModelRunnerOutput | None:
        step, lengths = scheduler_output, self._prefill_lengths
        for name in step.finished_req_ids:
            lengths.pop(name, None)
        if not step.total_num_scheduled_tokens:
            return EMPTY_MODEL_RUNNER_OUTPUT
        lengths.update((new.req_id, len(new.prefill_token_ids)) for new in step.scheduled_new_reqs)
        old = step.scheduled_cached_reqs
        names, sampled, attended, read = [], [], 0.0, 0
        for name, computed in itertools.chain(
            zip(old.req_ids, old.num_computed_tokens, strict=True),
            ((new.req_id, new.num_computed_tokens) for new in step.scheduled_new_reqs),
        ):
            count = step.num_scheduled_tokens[name]
            if computed < lengths[name]:
                attended += count * (computed + count / 2)
            else:
                read += computed
            names.append(name)
            sampled.append([PLACEHOLDER] if computed + count >= lengths[name] else [])
        kv_bytes = read * self._kv_bytes_a_token
        seconds = self._profile.step_seconds(
            self.shape, step.total_num_scheduled_tokens, len(names), attended, kv_bytes, self.cards
        )
        self._free_at = max(self._free_at, time.monotonic()) + seconds
        self._dials.emulated_busy_s += seconds
        self._pending = Pending(ModelRunnerOutput(req_ids=names, sampled_token_ids=sampled), self._free_at)
        return None

    def sample_tokens(self, grammar_output: Any) -> AsyncModelRunnerOutput:
        return self._pending
