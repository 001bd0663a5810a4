"""The emulated cards, and the roofline model of how long a step takes on one."""

from dataclasses import dataclass

from flametune.engine.model.shape import GIB, Shape

# These are assumptions, not measurements.
COMPUTE_SHARE = 0.6
BANDWIDTH_SHARE = 0.8
STEP_OVERHEAD_S = 0.001
ALL_REDUCE_LATENCY_S = 10e-6


@dataclass(frozen=True)
class Profile:
    name: str
    flops: float
    bytes_per_s: float
    memory: int
    link_bytes_per_s: float

    def kv_bytes(self, shape: Shape, cards: int = 1) -> int:
        """What is left for KV on each card after its share of the weights, activations and vLLM's headroom."""
        return int(0.9 * self.memory) - shape.weight_bytes // cards - 2 * GIB

    def step_seconds(
        self, shape: Shape, tokens: int, sampled: int, attended: float, kv_bytes_read: float, cards: int = 1
    ) -> float:
        """`attended` counts pairs of tokens in prefill; `kv_bytes_read` is what decoding reads on each card."""
        flops, bandwidth = COMPUTE_SHARE * self.flops, BANDWIDTH_SHARE * self.bytes_per_s
        weights = max(
            (tokens * shape.token_flops + sampled * 2 * shape.embedding) / flops, shape.weight_bytes / bandwidth
        )
        shared = (weights + attended * shape.attention_flops / flops) / cards
        return STEP_OVERHEAD_S + shared + kv_bytes_read / bandwidth + self._exchange_seconds(shape, tokens, cards)

    def _exchange_seconds(self, shape: Shape, tokens: int, cards: int) -> float:
        """The cards sum their activations twice a layer, each time around a ring."""
        if cards == 1:
            return 0.0
        sent_bytes = 2 * (cards - 1) / cards * tokens * shape.hidden * 2
        return 2 * shape.layers * (ALL_REDUCE_LATENCY_S + sent_bytes / (BANDWIDTH_SHARE * self.link_bytes_per_s))


# Dense BF16 compute, memory bandwidth, memory, and NVLink's bandwidth one way, of the SXM cards.
PROFILES = {
    "b200": Profile("B200", 2.25e15, 8e12, 179 * GIB, 900e9),
    "h200": Profile("H200", 0.989e15, 4.8e12, 140 * GIB, 450e9),
    "h100": Profile("H100", 0.989e15, 3.35e12, 79 * GIB, 450e9),
}
CPU_KV_BYTES = GIB
