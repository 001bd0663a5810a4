"""Resolves a preset's pool settings into what is really started, and into `vllm serve` flags."""

import json
import secrets
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

from flametune.engine.devices.cards import visible_cards
from flametune.engine.devices.plugin.profiles import PROFILES, Profile
from flametune.engine.errors import InputError
from flametune.engine.model.reading import read_model
from flametune.engine.model.shape import GIB, KV_BLOCK, LLAMA, LLAMA_8B, LLAMA_SHAPE, SMALL_MODEL, Shape
from flametune.engine.model.tokenizer import STAND_IN_TEMPLATE, Tokenizer
from flametune.engine.settings.knobs import KNOBS
from flametune.engine.settings.schema import PoolSettings, Settings
from flametune.engine.wire.messages import Launch

DEFAULT_CONTEXT = 32_768
# The cards of a machine that is emulated or imagined, unless a shard needs more.
REFERENCE_CARDS = 2
# Pools that take turns leave room on the card for what a sleeping engine keeps there.
TURN_TAKING_SHARE = 0.88
# The largest of the queues between the ranks of a shard.
RANK_QUEUE_BYTES = 241 * 2**20
# vLLM's switches that are off by default and have no --no- form.
ONLY_ON = {"aggregate_engine_logging", "data_parallel_multi_port_external_lb", "disable_log_stats", "grpc", "headless"}


@dataclass(frozen=True, kw_only=True, eq=False)
class Plan:
    settings: PoolSettings
    # "remote" for servers whose device we cannot see.
    device: str
    shards: int
    # The model as users know it, and what vLLM loads for it.
    name: str
    model: str
    tokenizer: str
    context: int
    shape: Shape | None = None
    # The settings that it will run with.
    uses: tuple[Settings, ...] = ()
    # Whether it takes turns with another pool through vLLM's sleep mode.
    sleeps: bool = False
    id: str = field(default_factory=lambda: secrets.token_hex(4))

    @classmethod
    def for_cards(cls, pool: PoolSettings, gpus_by_node: Sequence[int]) -> Self:
        device = ("gpu" if any(gpus_by_node) else "emulated") if pool.device == "auto" else pool.device
        if device == "cpu" and pool.cards > 1:
            raise InputError("The cpu device has no tensor parallelism; remove pool.vllm.tensor_parallel_size.")
        name = pool.model or (SMALL_MODEL if device == "cpu" else LLAMA)
        model = LLAMA_SHAPE if name == LLAMA and device == "emulated" else name
        elsewhere = pool.shards or _reference_shards(pool)
        return cls(
            settings=pool,
            device=device,
            shards=_shards_on(gpus_by_node, pool) if device == "gpu" else elsewhere,
            name=name,
            model=model,
            tokenizer=pool.tokenizer or (SMALL_MODEL if model == LLAMA_SHAPE else model),
            context=pool.max_model_len or DEFAULT_CONTEXT,
        )

    def with_shape(self) -> Self:
        shape = self.read_shape()
        plan = replace(self, shape=shape, context=self.settings.max_model_len or min(shape.context, DEFAULT_CONTEXT))
        plan.check_heads()
        return plan

    def read_shape(self) -> Shape:
        """Ask vLLM about the model, which refuses what it could not start."""
        if self.model == LLAMA_SHAPE and "hf_overrides" not in self.settings.vllm:
            return LLAMA_8B
        return Shape.of(read_model(self._reading_flags())[1].model_config)

    def check_heads(self) -> None:
        if self.shape and self.shape.heads % self.cards:
            raise InputError(
                f"pool.vllm.tensor_parallel_size = {self.cards} does not divide the {self.shape.heads} attention "
                f"heads of {self.name}."
            )

    @property
    def emulated(self) -> bool:
        return self.device == "emulated"

    @property
    def cards(self) -> int:
        """Of each shard."""
        return self.settings.cards

    @property
    def card(self) -> str:
        """What to call a card until an engine has named it."""
        return {"emulated": self.settings.profile.upper(), "cpu": "CPU", "gpu": "GPU"}.get(self.device, "server")

    @property
    def stands_in(self) -> bool:
        """Whether the bundled shape and SmolLM2's tokenizer take the model's place."""
        return (self.model, self.tokenizer) == (LLAMA_SHAPE, SMALL_MODEL)

    @property
    def warnings(self) -> list[str]:
        if self.settings.model in (None, self.name):
            return []
        return [f"The servers have {self.name}, so that is measured, and not pool.model."]

    @property
    def vocabulary(self) -> int:
        return self.shape.vocabulary if self.shape else 2**31

    @property
    def kv_block(self) -> int:
        given = self.settings.vllm.get("block_size")
        return given if isinstance(given, int) and given > 0 else KV_BLOCK

    @property
    def at_least(self) -> dict[str, int]:
        """How high the engines' limits must be for the knobs of every use."""
        return {
            knob.limit: max((getattr(use.tuning, knob.name) or 0 for use in self.uses), default=0)
            for knob in KNOBS.values()
            if knob.limit
        }

    def load_tokenizer(self) -> Tokenizer:
        """A server's tokenizer only estimates lengths here, and the stand-in is known to be the same in vLLM."""
        return Tokenizer(self.tokenizer, self._reading_flags(), through_vllm=bool(self.shape) and not self.stands_in)

    def launch(self, index: int) -> Launch:
        return Launch(
            pool_id=self.id,
            index=index,
            shards=self.shards,
            cards=self.cards,
            device=self.device,
            profile=self.settings.profile,
            flags=self.flags(),
            at_least=self.at_least,
            shared_bytes=self._shared_bytes(),
            hang_s=self.settings.hang_s,
        )

    def flags(self, **more: Any) -> list[str]:
        """The arguments of `vllm serve` for one shard. Embedded engines start from the same ones."""
        pool = self.settings
        options = {
            "tokenizer": self.tokenizer if self.tokenizer != self.model else None,
            "chat_template": STAND_IN_TEMPLATE if self.stands_in else None,
            "served_model_name": self.name if self.name != self.model else None,
            "max_model_len": self.context,
            "kv_cache_memory_bytes": pool.kv_gib and int(pool.kv_gib * GIB / self.cards),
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

    def _reading_flags(self) -> tuple[str, ...]:
        """The same before and after the model's context is known, so that vLLM is asked once."""
        return tuple(replace(self, sleeps=False).flags(max_model_len=self.settings.max_model_len))

    def _shared_bytes(self) -> int:
        options = self.settings.vllm
        in_shared_memory = options.get("kv_offloading_backend", "native") == "native"
        offloaded = options.get("kv_offloading_size") if in_shared_memory else 0
        offloaded_bytes = int(offloaded * GIB) if isinstance(offloaded, int | float) else 0
        return max(offloaded_bytes, RANK_QUEUE_BYTES if self.cards > 1 else 0)


def imagine_plan(pool: PoolSettings) -> tuple[Plan, Profile]:
    """Plan a pool that is not started here, on this machine's card or else on that of `pool.profile`."""
    cards = visible_cards() if pool.device in ("auto", "gpu") else []
    card = PROFILES[pool.profile]
    if cards:
        card = replace(card, name=cards[0].name, memory=int(cards[0].memory("total") or card.memory))
    elif pool.device != "gpu":
        return Plan.for_cards(pool, []), card
    gpus = pool.shards * pool.cards if pool.shards else len(cards) or max(REFERENCE_CARDS, pool.cards)
    return Plan.for_cards(pool, [gpus]), card


def _reference_shards(pool: PoolSettings) -> int:
    return max(REFERENCE_CARDS // pool.cards, 1)


def _shards_on(gpus_by_node: Sequence[int], pool: PoolSettings) -> int:
    """The cards of a shard are all on one node."""
    room = sum(gpus // pool.cards for gpus in gpus_by_node)
    uneven = [gpus for gpus in gpus_by_node if gpus % pool.cards]
    if uneven and not (pool.shards and pool.shards <= room):
        raise InputError(
            f"pool.vllm.tensor_parallel_size = {pool.cards} does not divide the {uneven[0]} GPUs of a node; "
            "change it, or set pool.shards to leave some unused."
        )
    if (wanted := pool.shards or room or _reference_shards(pool)) > room:
        raise InputError(
            f"The pool needs {wanted * pool.cards} GPUs, but back end {pool.backend} has {sum(gpus_by_node)} to use; "
            "lower pool.shards, or set pool.device=emulated."
        )
    return wanted


def _flag(name: str, value: Any) -> list[str]:
    flag = name.replace("_", "-")
    if value is None or (value is False and name in ONLY_ON):
        return []
    if isinstance(value, bool):
        return [f"--{flag}" if value else f"--no-{flag}"]
    if isinstance(value, list):
        return [f"--{flag}", *map(str, value)]
    return [f"--{flag}={json.dumps(value) if isinstance(value, dict) else value}"]
