"""vLLM's own scheduler and prefix cache in this process, stepped in virtual time on an emulated B200."""

import copy
import dataclasses
import functools
import math
import os
from collections import deque
from typing import Any, NamedTuple
from unittest import mock

from flametune.engine.devices.plugin.profiles import PROFILES
from flametune.engine.model.shape import KV_BLOCK, LLAMA_8B, LLAMA_SHAPE
from flametune.engine.model.tokenizer import Tokens
from flametune.engine.settings.knobs import Tuning
from flametune.engine.variables import PRIVATE

CARD, SHAPE = PROFILES["b200"], LLAMA_8B
KV_BYTES_PER_TOKEN = 2 * SHAPE.kv_values
CONTEXT = 131_072
TOKEN_BUDGET, MAX_SEQS = 16_384, 1024
# vLLM plans one step while the card runs another.
STEPS_IN_FLIGHT = 2
GENERATED_TOKEN = 1000


class Step(NamedTuple):
    ends: float
    plan: Any
    output: Any


@functools.cache
def template() -> Any:
    """One EngineCore, whose configuration every simulated engine copies."""
    with mock.patch.dict(os.environ, PRIVATE, FLAMETUNE_DEVICE="emulated", VLLM_LOGGING_LEVEL="ERROR"):
        from vllm.engine.arg_utils import EngineArgs
        from vllm.v1.engine.core import EngineCore
        from vllm.v1.executor import Executor

        from flametune.engine.devices.plugin.platforms import EmulatedPlatform

        config = EngineArgs(
            model=LLAMA_SHAPE,
            skip_tokenizer_init=True,
            enforce_eager=True,
            block_size=KV_BLOCK,
            max_model_len=CONTEXT,
            max_num_batched_tokens=TOKEN_BUDGET,
            max_num_seqs=MAX_SEQS,
            prefix_caching_hash_algo="xxhash",
        ).create_engine_config()
        # This process may have imported vLLM earlier, only to read a model.
        config.parallel_config.worker_cls = EmulatedPlatform.worker
        return EngineCore(config, Executor.get_class(config), False)


class Engine:
    """Requests are named by number. `scheduler` is vLLM's."""

    def __init__(self, kv_tokens: int, tuning: Tuning) -> None:
        core = template()
        cache = dataclasses.replace(core.scheduler.kv_cache_config, num_blocks=kv_tokens // KV_BLOCK)
        self.scheduler = type(core.scheduler)(
            copy.copy(core.vllm_config), cache, core.structured_output_manager, KV_BLOCK
        )
        self.scheduler.max_num_scheduled_tokens = tuning.token_budget or TOKEN_BUDGET
        self.scheduler.max_num_active_reqs = tuning.max_seqs or MAX_SEQS
        self._steps: deque[Step] = deque()

    @property
    def next_output(self) -> float:
        return self._steps[0].ends if self._steps else math.inf

    def add(self, number: int, prompt: Tokens, output_tokens: int) -> None:
        from vllm import SamplingParams
        from vllm.v1.request import Request

        sampling = SamplingParams(max_tokens=output_tokens, ignore_eos=True)
        hasher = template().request_block_hasher
        self.scheduler.add_request(Request(str(number), prompt.tolist(), sampling, None, block_hasher=hasher))

    def plan(self, now: float) -> None:
        """Queue steps for the card, as far ahead as vLLM does."""
        while len(self._steps) < STEPS_IN_FLIGHT and self.scheduler.has_unfinished_requests():
            plan = self.scheduler.schedule()
            seconds, output = self._execute(plan)
            begins = self._steps[-1].ends if self._steps else now
            self._steps.append(Step(begins + seconds, plan, output))

    def collect(self) -> list[Any]:
        """End the oldest step, and return vLLM's output for each request that got a token."""
        step = self._steps.popleft()
        by_client = self.scheduler.update_from_output(step.plan, step.output)
        return [output for outputs in by_client.values() for output in outputs.outputs]

    def _execute(self, plan: Any) -> tuple[float, Any]:
        from vllm.v1.outputs import ModelRunnerOutput

        old = plan.scheduled_cached_reqs
        computed = dict(zip(old.req_ids, old.num_computed_tokens, strict=True))
        computed |= {new.req_id: new.num_computed_tokens for new in plan.scheduled_new_reqs}
        sampled, attended, read = [], 0.0, 0
        for name, before in computed.items():
            count, known = plan.num_scheduled_tokens[name], self.scheduler.requests[name].num_tokens
            if count > 1:
                attended += count * (before + count / 2)
            else:
                read += before
            sampled.append([GENERATED_TOKEN] if before + count >= known else [])
        tokens = plan.total_num_scheduled_tokens
        seconds = CARD.step_seconds(SHAPE, tokens, len(computed), attended, read * KV_BYTES_PER_TOKEN) if tokens else 0
        return seconds, ModelRunnerOutput(req_ids=list(computed), sampled_token_ids=sampled)
