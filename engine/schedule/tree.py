"""The prefix map: a radix tree over the chained block hashes of waiting and cached prompts."""

from array import array
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, field

from sortedcontainers import SortedList
from xxhash import xxh3_64_intdigest

# 64 token ids, or about as many tokens of text. Text is hashed as it is, so it can be ordered and
# placed before it is tokenized.
BLOCK_BYTES = 256
BLOCK_TOKENS = 64


def block_keys(prompt: bytes, salt: str | None = None) -> Sequence[int]:
    """One hash for each whole block, covering the salt and everything up to the block's end."""
    key = xxh3_64_intdigest((salt or "").encode())
    ends = range(BLOCK_BYTES, len(prompt) + 1, BLOCK_BYTES)
    return array("Q", [key := xxh3_64_intdigest(prompt[end - BLOCK_BYTES : end], key) for end in ends])


@dataclass(slots=True, eq=False)
class Node:
    """A run of blocks, from its parent's end to its own, that the same prompts pass through."""

    parent: "Node | None"
    keys: Sequence[int]
    end: int
    children: dict[int, "Node"] = field(default_factory=dict)
    # For each shard whose cache has these blocks, how many of its requests keep them there.
    holds: dict[int, int] = field(default_factory=dict)
    # The backlog's (late, blocks, ticket number) of every waiting prompt that passes through.
    waiting: "SortedList[tuple[bool, float, int]]" = field(default_factory=SortedList)
    # Requests that came through here, and the number of the first one that could have.
    arrivals: int = 0
    since: int = 0

    @property
    def start(self) -> int:
        return self.parent.end if self.parent else 0

    def path(self) -> list["Node"]:
        """This node and its ancestors, without the root."""
        node, path = self, []
        while node.parent:
            path.append(node)
            node = node.parent
        return path

    def reach(self, keys: Sequence[int], since: int) -> "Node":
        """The descendant at which `keys` ends, made if it is new."""
        node = self
        while node.end < len(keys):
            child = node.children.get(keys[node.end])
            if child is None:
                child = node.children[keys[node.end]] = Node(node, keys, len(keys), since=since)
            elif (shared := _shared(keys, child)) < child.end:
                child = child._split(node, shared)
            node = child
        return node

    def prune(self) -> None:
        """Drop the end of this path if nothing waits on it and no shard holds it."""
        node = self
        while node.parent and not (node.holds or node.waiting or node.children):
            del node.parent.children[node.keys[node.start]]
            node = node.parent

    def _split(self, parent: "Node", at: int) -> "Node":
        upper = Node(
            parent,
            self.keys,
            at,
            {self.keys[at]: self},
            dict(self.holds),
            self.waiting.copy(),
            self.arrivals,
            self.since,
        )
        self.parent = parent.children[self.keys[parent.end]] = upper
        return upper


def _shared(keys: Sequence[int], node: Node) -> int:
    """Chained hashes that differ once differ ever after, so the parting point can be bisected."""
    most = min(node.end, len(keys))
    if keys[most - 1] == node.keys[most - 1]:
        return most
    return bisect_left(range(most), True, lo=node.start, key=lambda index: keys[index] != node.keys[index])
