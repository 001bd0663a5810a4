"""Resolves a preset's pool settings into what is really started, and into `vllm serve` flags."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from flametune.engine.devices.cards import visible_cards
from flametune.engine.devices.plugin.profiles import PROFILES, Profile
from flametune.engine.errors import InputError
from flametune.engine.model.shape import GIB, KV_BLOCK, LLAMA, LLAMA_SHAPE, SMALL_MODEL, Shape, load_shape
from flametune.engine.settings.knobs import KNOBS, Tuning
from flametune.engine.settings.schema import PoolSettings

DEFAULT_CONTEXT = 32_768
# Pools that take turns leave room on the card for what a sleeping engine keeps there.
TURN_TAKING_SHARE = 0.88


@dataclass
class Plan:
    settings: PoolSettings
    # "remote" for servers whose device we cannot see.
    device: str
    shards: int
    name: str
    model: str
    tokenizer: str
    shape: Shape
    context: int
    at_least: dict[str, int] = field(default_factory=dict)
    sleeps: bool = False
    # The KV blocks of the pool that this one takes turns with.
    kv_blocks: int | None = None

    @property
    def emulated(self) -> bool:
        return self.device == "emulated"

    @property
    def kv_block(self) -> int:
        given = self.settings.vllm.get("block_size")
        return given if isinstance(given, int) and given > 0 else KV_BLOCK

    @property
    def needed_bytes(self) -> int:
        """A floor on the card memory that an engine needs."""
        plain = self.shape.dense and not {"quantization", "cpu_offload_gb"} & self.settings.vllm.keys()
        weights = self.shape.weight_bytes - 2 * self.shape.embedding if plain else 0
        return weights + int((self.settings.kv_gib or 0) * GIB)

    def sizes_kv_like(self, other: "Plan") -> bool:
        """Whether nothing that the user set would give the two pools different KV capacities."""
        mine, theirs = self.settings, other.settings
        sizing = ("kv_cache_dtype", "gpu_memory_utilization", "block_size", "quantization", "dtype")
        return (self.model, mine.kv_gib, theirs.kv_gib) == (other.model, None, None) and all(
            mine.vllm.get(name) == theirs.vllm.get(name) for name in sizing
        )

    def flags(self, **more: Any) -> list[str]:
        """The arguments of `vllm serve` for one shard. Embedded engines start from the same ones."""
        pool = self.settings
        options = {
            "tokenizer": self.tokenizer if self.tokenizer != self.model else None,
            "served_model_name": self.name if self.name != self.model else None,
            "max_model_len": self.context,
            "enable_prefix_caching": True,
            "kv_cache_memory_bytes": pool.kv_gib and int(pool.kv_gib * GIB),
            "num_gpu_blocks_override": self.kv_blocks,
            "max_num_batched_tokens": pool.token_budget_limit,
            "max_num_seqs": pool.max_seqs_limit,
            "enforce_eager": True if self.device != "gpu" else None,
            "enable_sleep_mode": self.sleeps or None,
            "gpu_memory_utilization": TURN_TAKING_SHARE if self.sleeps and self.device == "gpu" else None,
            "enable_prompt_tokens_details": True,
            **more,
            **pool.vllm,
        }
        return [self.model, *(word for name, value in options.items() for word in _flag(name, value))]


def make_plan(pool: PoolSettings, gpus: int | None, tunings: Sequence[Tuning] = (), *, engines: bool = True) -> Plan:
    """`gpus` is how many the back end can use, or None if it cannot tell."""
    device: str = pool.device
    if device == "auto":
        device = "remote" if gpus is None else "gpu" if gpus else "emulated"
    shards = len(pool.urls) if gpus is None and pool.urls else pool.shards or (device == "gpu" and gpus) or 2
    if device == "gpu" and gpus is not None and gpus < shards:
        raise InputError(
            f"The pool needs {shards} GPUs, but back end {pool.backend} has {gpus} to use; "
            "lower pool.shards, or set pool.device=emulated."
        )
    name = model = pool.model or (SMALL_MODEL if device == "cpu" else LLAMA)
    if name == LLAMA and (device == "emulated" or ((gpus is None or not engines) and not pool.model)):
        model = LLAMA_SHAPE
    shape = load_shape(model, bool(pool.vllm.get("trust_remote_code")))
    at_least = {
        knob.limit: max((getattr(tuning, knob.name) or 0 for tuning in tunings), default=0)
        for knob in KNOBS.values()
        if knob.limit
    }
    tokenizer = pool.tokenizer or (SMALL_MODEL if model == LLAMA_SHAPE else model)
    context = pool.max_model_len or min(shape.context, DEFAULT_CONTEXT)
    return Plan(pool, device, shards, name, model, tokenizer, shape, context, at_least)


def imagine_plan(pool: PoolSettings, tunings: Sequence[Tuning] = ()) -> tuple[Plan, Profile]:
    """Plan a pool that is not started here, on this machine's card or else on that of `pool.profile`."""
    cards = visible_cards() if pool.device in ("auto", "gpu") else []
    gpus = max(len(cards), pool.shards or len(cards) or 2) if cards or pool.device == "gpu" else 0
    card = PROFILES[pool.profile]
    if cards:
        card = replace(card, name=cards[0].name, memory=int(cards[0].memory("total") or card.memory))
    return make_plan(pool, gpus, tunings, engines=False), card


def _flag(name: str, value: Any) -> list[str]:
    flag = name.replace("_", "-")
    if value is None:
        return []
    if isinstance(value, bool):
        return [f"--{flag}" if value else f"--no-{flag}"]
    if isinstance(value, list):
        return [f"--{flag}", *map(str, value)]
    return [f"--{flag}={json.dumps(value) if isinstance(value, dict) else value}"]
