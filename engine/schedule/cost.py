"""The work that a request stands for."""

from dataclasses import dataclass, field

from flametune.engine.schedule.ticket import Ticket
from flametune.engine.schedule.tree import BLOCK_TOKENS

# FLOPs that a card does while it reads one byte. Recent NVIDIA cards lie between 150 and 230.
FLOPS_PER_BYTE = 200
# However few tokens a step has, it reads all weights: a byte for each FLOP that one token needs.
STEP_WORK = FLOPS_PER_BYTE
# A request that may run to the end of the context rarely does.
LONGEST_EXPECTED_OUTPUT = 1024
# The estimates follow about this much of the latest traffic.
REMEMBERED_BLOCKS = 4096
REMEMBERED_OUTPUT_TOKENS = 16_384


@dataclass(slots=True)
class Ratio:
    """A ratio of two sums, in which the old fades once the denominator has reached `memory`."""

    value: float
    memory: float
    _seen: float = field(init=False)

    def __post_init__(self) -> None:
        # The first guess has some weight, so that one tiny sample does not replace it.
        self._seen = self.memory / 256

    def learn(self, numerator: float, denominator: float) -> None:
        if denominator:
            self._seen = min(self._seen, self.memory) + denominator
            self.value += (numerator - self.value * denominator) / self._seen


@dataclass(slots=True)
class Cost:
    """Work, in units of one token's pass through the weights."""

    # The cost of one token attending to one other: in prefill it is compute, in decode memory traffic.
    attend: float
    read: float
    _tokens_per_block: Ratio = field(default_factory=lambda: Ratio(BLOCK_TOKENS, REMEMBERED_BLOCKS))
    _output_share: Ratio = field(default_factory=lambda: Ratio(1.0, REMEMBERED_OUTPUT_TOKENS))

    def learn_prompt(self, ticket: Ticket, tokens: int) -> None:
        self._tokens_per_block.learn(tokens, ticket.blocks)

    def learn_output(self, ticket: Ticket, tokens: int) -> None:
        self._output_share.learn(tokens, min(ticket.output, LONGEST_EXPECTED_OUTPUT))

    def tokens(self, blocks: float) -> float:
        return blocks * self._tokens_per_block.value

    def expected_output(self, ticket: Ticket) -> float:
        return min(ticket.output, self._output_share.value * min(ticket.output, LONGEST_EXPECTED_OUTPUT))

    def prefill(self, start: float, end: float) -> float:
        """Computing blocks `start` to `end` of a prompt."""
        per_block = self._tokens_per_block.value
        start, end = start * per_block, end * per_block
        return (end - start) * (1 + self.attend * (start + end) / 2)

    def decode(self, ticket: Ticket) -> float:
        return self.expected_output(ticket) * (1 + self.read * self.tokens(ticket.blocks))

    def whole(self, ticket: Ticket, cached_blocks: float) -> float:
        return self.prefill(cached_blocks, ticket.blocks) + self.decode(ticket)
