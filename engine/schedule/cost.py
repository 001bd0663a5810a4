"""The work that a request stands for."""

from dataclasses import dataclass

from flametune.engine.schedule.ticket import Ticket

# FLOPs that a card does while it reads one byte. Recent NVIDIA cards lie between 150 and 230.
FLOPS_PER_BYTE = 200
# A request that may run to the end of the context rarely does.
LONGEST_EXPECTED_OUTPUT = 1024


@dataclass(slots=True)
class Cost:
    """Work, in units of one token's pass through the weights."""

    # The cost of one token attending to one other: in prefill it is compute, in decode memory traffic.
    attend: float
    read: float
    # Follows the prompts that were tokenized last.
    tokens_per_block: float = 64.0

    def prefill(self, start: float, end: float) -> float:
        """Computing blocks `start` to `end` of a prompt."""
        start, end = start * self.tokens_per_block, end * self.tokens_per_block
        return (end - start) * (1 + self.attend * (start + end) / 2)

    def decode(self, ticket: Ticket) -> float:
        return min(ticket.output, LONGEST_EXPECTED_OUTPUT) * (1 + self.read * ticket.blocks * self.tokens_per_block)

    def whole(self, ticket: Ticket, cached_blocks: float = 0) -> float:
        return self.prefill(cached_blocks, ticket.blocks) + self.decode(ticket)
