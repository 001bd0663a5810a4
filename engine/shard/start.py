"""Starts vLLM, with the config that `vllm serve` would make of the same flags."""

import os

from vllm.config import VllmConfig
from vllm.engine.arg_utils import AsyncEngineArgs
from vllm.usage.usage_lib import UsageContext
from vllm.v1.engine.async_llm import AsyncLLM

from flametune.engine.devices.dials import Dials
from flametune.engine.model.arguments import parse_flags, raised_limits
from flametune.engine.shard import live_scheduler
from flametune.engine.wire.messages import Launch, Ready


def engine_config(launch: Launch) -> VllmConfig:
    arguments = AsyncEngineArgs.from_cli_args(parse_flags(launch.flags))
    for name, limit in raised_limits(arguments, launch.at_least).items():
        setattr(arguments, name, limit)
    config: VllmConfig = arguments.create_engine_config(UsageContext.OPENAI_API_SERVER)
    return config


def start_engine(config: VllmConfig) -> AsyncLLM:
    steps = config.scheduler_config
    os.environ[live_scheduler.OWN_SCHEDULER] = str(steps.scheduler_cls or "")
    steps.scheduler_cls = f"{live_scheduler.__name__}.make_scheduler"
    return AsyncLLM.from_vllm_config(config, usage_context=UsageContext.OPENAI_API_SERVER, disable_log_stats=True)


def describe(config: VllmConfig, card: str | None) -> Ready:
    """What a started engine offers."""
    steps, dials = config.scheduler_config, Dials.open()
    return Ready(
        card=card,
        kv_tokens=config.cache_config.kv_cache_size_tokens,
        block_tokens=config.cache_config.block_size,
        limits={"token_budget_limit": steps.max_num_batched_tokens, "max_seqs_limit": steps.max_num_seqs},
        ranges={"token_budget": (dials.least_token_budget, dials.most_token_budget), "max_seqs": (1, dials.most_seqs)},
    )
