"""A model's dimensions, and the sizes and costs that follow from them. These advise; vLLM decides."""

from pathlib import Path
from typing import Any, Self

from msgspec import Struct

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
    # False for experts, latent attention, uneven layers or quantized weights, which the sums below do not describe.
    dense: bool

    @classmethod
    def of(cls, model: Any) -> Self:
        """Read vLLM's ModelConfig."""
        parts = model.model_arch_config
        mlp = getattr(model.hf_text_config, "intermediate_size", None) or 4 * parts.hidden_size
        uneven = isinstance(mlp, list) or parts.per_layer_overrides
        exotic = parts.num_experts or parts.is_deepseek_mla or parts.quantization_config or model.is_attention_free
        return cls(
            layers=parts.total_num_hidden_layers,
            hidden=parts.hidden_size,
            mlp=max(mlp) if isinstance(mlp, list) else mlp,
            heads=parts.total_num_attention_heads,
            kv_heads=parts.total_num_kv_heads,
            head_size=parts.head_size,
            vocabulary=parts.vocab_size,
            context=model.max_model_len,
            dense=not (uneven or exotic),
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

    def kv_heads_a_card(self, cards: int) -> int:
        """With more cards than heads, a head is kept on several."""
        return max(self.kv_heads // cards, 1)


# Known without asking vLLM, which takes ten seconds to import. A test holds it against what vLLM reads.
LLAMA_8B = Shape(
    layers=32,
    hidden=4096,
    mlp=14_336,
    heads=32,
    kv_heads=8,
    head_size=128,
    vocabulary=128_256,
    context=131_072,
    dense=True,
)
