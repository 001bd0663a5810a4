"""vLLM's scheduler, with its two batch limits read from the dials at every step."""

from typing import Any

from vllm.v1.core.sched.async_scheduler import AsyncScheduler
from vllm.v1.core.sched.output import SchedulerOutput
from vllm.v1.core.sched.scheduler import Scheduler

from flametune.engine.devices.dials import Dials


class LiveScheduler(Scheduler):
    """It also reports through the dials, which spares the engine vLLM's per-token statistics."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._dials = Dials.open()
        # Speculative decoding keeps part of the limit for its drafts.
        self._budget_limit: int = self.max_num_scheduled_tokens

    def schedule(self, throttle_prefills: bool = False) -> SchedulerOutput:
        dials = self._dials
        self.max_num_scheduled_tokens = min(dials.token_budget or self._budget_limit, self._budget_limit)
        self.max_num_active_reqs = dials.max_seqs or self.max_num_running_reqs
        step = super().schedule(throttle_prefills)
        dials.running, dials.waiting = self.get_request_counts()
        dials.kv = self.kv_cache_manager.usage
        if step.total_num_scheduled_tokens:
            dials.step_tokens += step.total_num_scheduled_tokens
            dials.steps += 1
        return step


class LiveAsyncScheduler(LiveScheduler, AsyncScheduler):
    pass
