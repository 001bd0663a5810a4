"""Makes the two batch limits of vLLM's scheduler follow the dials at every step."""

import os
from typing import Any

from flametune.engine.devices.dials import Dials

# The scheduler that vLLM chose for the model, if that is not its usual one.
OWN_SCHEDULER = "FLAMETUNE_OWN_SCHEDULER"


def make_scheduler(*, vllm_config: Any, **options: Any) -> Any:
    """vLLM calls this where it expects a scheduler's class, and gets the scheduler that it would have made."""
    steps = vllm_config.scheduler_config
    steps.scheduler_cls = os.environ.get(OWN_SCHEDULER) or None
    scheduler = steps.get_scheduler_cls()(vllm_config=vllm_config, **options)
    scheduler.schedule = LiveLimits(scheduler, Dials.open()).schedule
    return scheduler


class LiveLimits:
    """It also reports through the dials, which spares the engine vLLM's per-token statistics."""

    def __init__(self, scheduler: Any, dials: Dials) -> None:
        self._scheduler, self._dials, self._schedule = scheduler, dials, scheduler.schedule
        # A draft model can leave less than the limits that the engine was given.
        dials.most_token_budget, dials.most_seqs = scheduler.max_num_scheduled_tokens, scheduler.max_num_active_reqs
        dials.least_token_budget = min(_least_budget(scheduler), dials.most_token_budget)

    def schedule(self, *arguments: Any, **options: Any) -> Any:
        scheduler, dials = self._scheduler, self._dials
        scheduler.max_num_scheduled_tokens = dials.token_budget or dials.most_token_budget
        scheduler.max_num_active_reqs = dials.max_seqs or dials.most_seqs
        step = self._schedule(*arguments, **options)
        dials.running, dials.waiting = scheduler.get_request_counts()
        dials.kv = scheduler.kv_cache_manager.usage
        if step.total_num_scheduled_tokens:
            dials.step_tokens += step.total_num_scheduled_tokens
            dials.steps += 1
        return step


def _least_budget(scheduler: Any) -> int:
    """The smallest step in which every request can still advance."""
    if not scheduler.scheduler_config.enable_chunked_prefill:
        return int(scheduler.max_num_scheduled_tokens)
    if scheduler.prefill_chunk_alignment > 1:
        return int(scheduler.prefill_chunk_alignment + scheduler.max_num_running_reqs)
    return int(scheduler.vllm_config.num_lookahead_tokens + 1)
