"""A request as a policy sees it."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from flametune.engine.schedule.tree import Node


@dataclass(slots=True, eq=False)
class Ticket:
    # Later tickets have higher numbers.
    number: int
    # The prompt's block hashes, and its length in blocks.
    keys: Sequence[int]
    blocks: float
    # The most tokens that it may generate.
    output: int
    arrived: float
    # The workload's label and length, which only the reference may look at.
    document: int | None = None
    tokens: int = 0
    # A shard that has just failed this request, to be passed over if another is up.
    avoid: int | None = None

    # The policy sets these on release. The shard is None while the request waits.
    shard: int | None = field(default=None, init=False)
    cached_blocks: int = field(default=0, init=False)
    # Where the prompt ends in the scheduler's prefix map.
    node: Node = field(init=False, repr=False)
