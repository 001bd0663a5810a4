"""A model's dimensions, and the sizes and costs that follow from them."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Self

from msgspec import Struct

from flametune.engine.errors import InputError, first_line

LLAMA = "meta-llama/Llama-3.1-8B-Instruct"
LLAMA_SHAPE = str(Path(__file__).with_name("llama-3.1-8b"))
SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
GIB = 2**30
# Tokens in one of vLLM's KV blocks, unless it is told otherwise.
KV_BLOCK = 64


class Shape(Struct, frozen=True):
    layers: int
    hidden: int
    mlp: int
    heads: int
    kv_heads: int
    head_size: int
    vocabulary: int
    context: int
    # False for experts, latent attention or quantized weights, which the sums below do not describe.
    dense: bool

    @classmethod
    def of(cls, config: Any) -> Self:
        """Read a transformers text config."""
        hidden, heads = config.hidden_size, config.num_attention_heads
        exotic = ("num_local_experts", "num_experts", "n_routed_experts", "kv_lora_rank", "quantization_config")
        return cls(
            layers=config.num_hidden_layers,
            hidden=hidden,
            mlp=getattr(config, "intermediate_size", None) or 4 * hidden,
            heads=heads,
            kv_heads=getattr(config, "num_key_value_heads", None) or heads,
            head_size=getattr(config, "head_dim", None) or hidden // heads,
            vocabulary=config.vocab_size,
            context=config.max_position_embeddings,
            dense=not any(getattr(config, name, None) for name in exotic),
        )

    @property
    def embedding(self) -> int:
        return self.vocabulary * self.hidden

    @property
    def parameters(self) -> int:
        attention = 2 * self.hidden * self.head_size * (self.heads + self.kv_heads)
        return self.layers * (attention + 3 * self.hidden * self.mlp) + 2 * self.embedding

    @property
    def weight_bytes(self) -> int:
        return 2 * self.parameters

    @property
    def token_flops(self) -> int:
        """Embedding is a look-up, and the output layer sees only the tokens that are sampled from."""
        return 2 * (self.parameters - 2 * self.embedding)

    @property
    def attention_flops(self) -> int:
        """For one token attending to one other."""
        return 4 * self.layers * self.heads * self.head_size

    @property
    def kv_values(self) -> int:
        """Numbers in one token's keys and values."""
        return 2 * self.layers * self.kv_heads * self.head_size


@contextmanager
def fetching(model: str) -> Iterator[None]:
    """Turn a failure to fetch a model's files into one sentence."""
    try:
        yield
    except (OSError, ValueError, AttributeError) as error:
        if "gated" in str(error).lower():
            raise InputError(
                f"{model} is gated: accept its licence on huggingface.co and set HF_TOKEN, or change pool.model."
            ) from None
        raise InputError(f"{model} cannot be loaded (check pool.model): {first_line(error)}.") from None


def load_shape(model: str, trust_remote_code: bool = False) -> Shape:
    if model == LLAMA_SHAPE:
        return Shape.of(SimpleNamespace(**json.loads(Path(model, "config.json").read_text())))
    from transformers import AutoConfig

    with fetching(model):
        return Shape.of(AutoConfig.from_pretrained(model, trust_remote_code=trust_remote_code).get_text_config())
