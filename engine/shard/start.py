"""Takes a card and starts vLLM on it."""

import os
import socket
from collections.abc import Callable
from typing import TYPE_CHECKING

from flametune.engine.devices.cards import Card, visible_cards
from flametune.engine.devices.environment import device_environment, memory_share
from flametune.engine.devices.plugin.profiles import batch_limits
from flametune.engine.errors import RunError
from flametune.engine.wire.messages import TOKENIZER_PROBE, Launch, Ready

if TYPE_CHECKING:
    from vllm.v1.engine.async_llm import AsyncLLM


def claim_card(launch: Launch) -> Card:
    """Take a visible card that no other shard of this pool has, for as long as this process lives.

    Flame counts GPUs but assigns none, so the shards of one machine must settle it among themselves.
    """
    cards = visible_cards()
    for offset in range(len(cards)):
        card = cards[(launch.index + offset) % len(cards)]
        with socket.socket(socket.AF_UNIX) as lock:
            try:
                lock.bind(f"\0flametune-{launch.pool_id}-{card.uuid}")
            except OSError:
                continue
            lock.detach()
        return card
    raise RunError(f"{socket.gethostname()} has no GPU left for this shard; lower pool.shards.")


def start_engine(launch: Launch, stage: Callable[[str], None]) -> tuple["AsyncLLM", Card | None, Ready]:
    card = claim_card(launch) if launch.device == "gpu" else None
    if card:
        card.require_room(memory_share(launch.flags), launch.needed_bytes)
    os.environ.update(device_environment(launch.device, launch.profile, launch.index, launch.shards, card))

    stage("importing vLLM")
    from vllm.engine.arg_utils import AsyncEngineArgs
    from vllm.platforms import current_platform
    from vllm.usage.usage_lib import UsageContext
    from vllm.v1.engine.async_llm import AsyncLLM

    from flametune.engine.shard.arguments import parse_flags

    arguments = AsyncEngineArgs.from_cli_args(parse_flags(launch.flags))
    name = card.name if card else current_platform.get_device_name()
    memory = int(card.memory("total") or 0) if card else current_platform.get_device_total_memory()
    limits = batch_limits(name, memory, launch.at_least)
    arguments.max_num_batched_tokens = arguments.max_num_batched_tokens or limits["token_budget_limit"]
    arguments.max_num_seqs = arguments.max_num_seqs or min(limits["max_seqs_limit"], arguments.max_num_batched_tokens)
    config = arguments.create_engine_config(UsageContext.OPENAI_API_SERVER)
    steps = config.scheduler_config
    kind = "LiveAsyncScheduler" if steps.async_scheduling else "LiveScheduler"
    steps.scheduler_cls = f"flametune.engine.shard.live_scheduler.{kind}"

    stage("loading the model" + (" and compiling (minutes the first time)" if card else ""))
    engine = AsyncLLM.from_vllm_config(config, usage_context=UsageContext.OPENAI_API_SERVER, disable_log_stats=True)
    ready = Ready(
        card=name,
        kv_blocks=config.cache_config.num_gpu_blocks or 0,
        block_size=config.cache_config.block_size,
        limits={"token_budget_limit": steps.max_num_batched_tokens, "max_seqs_limit": steps.max_num_seqs},
        probe=engine.get_tokenizer().encode(TOKENIZER_PROBE),
    )
    return engine, card, ready
