"""The emulated cards, and the roofline model of how long a step takes on one."""

from dataclasses import dataclass

from flametune.engine.model.shape import GIB, Shape

# These three are assumptions, not measurements.
COMPUTE_SHARE = 0.6
BANDWIDTH_SHARE = 0.8
STEP_OVERHEAD_S = 0.001


@dataclass(frozen=True)
class Profile:
    name: str
    flops: float
    bytes_per_s: float
    memory: int

    def kv_bytes(self, shape: Shape) -> int:
        """What is left for KV after the weights, activations and vLLM's headroom."""
        return int(0.9 * self.memory) - shape.weight_bytes - 2 * GIB

    def step_seconds(self, shape: Shape, tokens: int, sampled: int, attended: float, kv_bytes_read: float) -> float:
        """`attended` counts pairs of tokens in prefill; `kv_bytes_read` is what decoding reads."""
        flops, bandwidth = COMPUTE_SHARE * self.flops, BANDWIDTH_SHARE * self.bytes_per_s
        weights = max(
            (tokens * shape.token_flops + sampled * 2 * shape.embedding) / flops, shape.weight_bytes / bandwidth
        )
        return STEP_OVERHEAD_S + weights + attended * shape.attention_flops / flops + kv_bytes_read / bandwidth


# Dense BF16 compute and memory bandwidth of the SXM cards.
PROFILES = {
    "b200": Profile("B200", 2.25e15, 8e12, 179 * GIB),
    "h200": Profile("H200", 0.989e15, 4.8e12, 140 * GIB),
    "h100": Profile("H100", 0.989e15, 3.35e12, 79 * GIB),
}
CPU_KV_BYTES = GIB


def batch_limits(name: str, memory: int, at_least: dict[str, int]) -> dict[str, int]:
    """The limits that `vllm serve` picks for a card, raised to `at_least`."""
    if memory >= 160 * GIB:
        budget, seqs = 16384, 1024
    elif memory >= 70 * GIB and "a100" not in name.lower() and "gb10" not in name.lower():
        budget, seqs = 8192, 1024
    else:
        budget, seqs = 2048, 256
    seqs = max(seqs, at_least.get("max_seqs_limit", 0))
    return {"token_budget_limit": max(budget, seqs, at_least.get("token_budget_limit", 0)), "max_seqs_limit": seqs}
