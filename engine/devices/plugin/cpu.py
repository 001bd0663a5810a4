"""A vLLM worker that runs a small transformers model, with K and V in the blocks that vLLM allocates."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from transformers import AttentionInterface, AutoModelForCausalLM
from vllm.v1.core.sched.output import SchedulerOutput
from vllm.v1.outputs import EMPTY_MODEL_RUNNER_OUTPUT, ModelRunnerOutput

from flametune.engine.devices.plugin.profiles import CPU_KV_BYTES
from flametune.engine.devices.plugin.sampler import Sampler, allowed_tokens, pack_logprobs
from flametune.engine.devices.plugin.worker import HostWorker


@dataclass
class Sequence:
    tokens: list[int]
    blocks: list[int]
    sampler: Sampler


class Span(NamedTuple):
    """One request's rows in the step, the cache slots of its whole context, and what each row may see."""

    rows: slice
    slots: torch.Tensor
    mask: torch.Tensor | None


class CpuWorker(HostWorker):
    def load_model(self, *, load_dummy_weights: bool = False) -> None:
        config = self.model_config
        if config.get_sliding_window() or getattr(config.hf_text_config, "attn_logit_softcapping", None):
            raise ValueError("The cpu device runs models with plain full attention only")
        AttentionInterface.register("flametune", self._attend)
        self._model: Any = AutoModelForCausalLM.from_pretrained(
            config.model, revision=config.revision, dtype=config.dtype, attn_implementation="flametune"
        )
        self._sequences: dict[str, Sequence] = {}

    def determine_available_memory(self) -> int:
        return self.cache_config.kv_cache_memory_bytes or CPU_KV_BYTES

    def initialize_from_config(self, kv_cache_config: Any) -> None:
        slots, shape = kv_cache_config.num_blocks * self.cache_config.block_size, self.shape
        self._kv = torch.empty(shape.layers, 2, shape.kv_heads, slots, shape.head_size, dtype=self.kv_dtype)

    @torch.inference_mode()
    def execute_model(self, scheduler_output: SchedulerOutput) -> ModelRunnerOutput | None:
        computed = self._follow(scheduler_output)
        if not computed:
            return EMPTY_MODEL_RUNNER_OUTPUT
        size = self.cache_config.block_size
        tokens: list[int] = []
        positions, written, self._spans, last_rows = [], [], [], {}
        for name, start in computed.items():
            sequence, end = self._sequences[name], start + scheduler_output.num_scheduled_tokens[name]
            context = torch.arange(end)
            slots = torch.tensor(sequence.blocks)[context // size] * size + context % size
            mask = context <= context[start:, None] if end - start > 1 else None
            self._spans.append(Span(slice(len(tokens), len(tokens) + end - start), slots, mask))
            tokens += sequence.tokens[start:end]
            positions.append(context[start:])
            written.append(slots[start:])
            if end == len(sequence.tokens):
                last_rows[name] = len(tokens) - 1
        self._written = torch.cat(written)
        logits = self._model(
            input_ids=torch.tensor([tokens]),
            position_ids=torch.cat(positions)[None],
            logits_to_keep=torch.tensor(list(last_rows.values()), dtype=torch.long),
            use_cache=False,
        ).logits[0]
        self._logits = {**dict.fromkeys(computed), **dict(zip(last_rows, logits, strict=True))}
        return None

    @torch.inference_mode()
    def sample_tokens(self, grammar_output: Any) -> ModelRunnerOutput:
        allowed = allowed_tokens(grammar_output)
        sampled, wanted = [], []
        for name, logits in self._logits.items():
            sequence = self._sequences[name]
            picked = [] if logits is None else [sequence.sampler.pick(logits, sequence.tokens, allowed.get(name))]
            sequence.tokens += picked
            sampled.append(picked)
            wanted.append(sequence.sampler.params.logprobs)
        logprobs = pack_logprobs(list(self._logits.values()), sampled, wanted)
        return ModelRunnerOutput(req_ids=list(self._logits), sampled_token_ids=sampled, logprobs=logprobs)

    def _follow(self, step: SchedulerOutput) -> dict[str, int]:
        """Keep up with the scheduler, and return how many tokens each scheduled request has computed."""
        for name in step.finished_req_ids:
            self._sequences.pop(name, None)
        old = step.scheduled_cached_reqs
        computed = dict(zip(old.req_ids, old.num_computed_tokens, strict=True))
        for name, blocks in zip(old.req_ids, old.new_block_ids, strict=True):
            self._sequences[name].blocks += blocks[0] if blocks else []
        for new in step.scheduled_new_reqs:
            # A preempted request comes back as a new one, and keeps its random state.
            known = self._sequences.get(new.req_id)
            sampler = known.sampler if known else Sampler(new.sampling_params, new.prompt_len)
            self._sequences[new.req_id] = Sequence(list(new.prefill_token_ids), list(new.block_ids[0]), sampler)
            computed[new.req_id] = new.num_computed_tokens
        return computed

    def _attend(
        self, module: Any, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, *_: Any, **options: Any
    ) -> tuple[torch.Tensor, None]:
        # Store first: a request may read a prefix that another one computes in this same step.
        keys, values = self._kv[module.layer_idx]
        keys.index_copy_(1, self._written, key[0])
        values.index_copy_(1, self._written, value[0])
        outputs = [
            torch.nn.functional.scaled_dot_product_attention(
                query[:, :, span.rows],
                keys.index_select(1, span.slots)[None],
                values.index_select(1, span.slots)[None],
                attn_mask=span.mask,
                scale=options.get("scaling"),
                enable_gqa=True,
            )
            for span in self._spans
        ]
        return torch.cat(outputs, dim=2).transpose(1, 2).contiguous(), None
