"""One request of a workload. Long prompts stay unmade until they are due."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from flametune.engine.model.tokenizer import Prompt, Tokens
from flametune.engine.workload.records import Place


class Blocks(NamedTuple):
    """A prompt known only by its length and, in some traces, by an id for each block of `size` tokens."""

    length: int
    ids: Sequence[int] = ()
    size: int = 0


class Request(Struct, gc=False):
    id: str
    prompt: Prompt | Blocks | Callable[[], Prompt]
    max_tokens: int
    ignore_eos: bool = False
    sampling: dict[str, Any] | None = None
    salt: str | None = None
    # Seconds on the trace's own clock.
    at: float | None = None
    # A turn of a conversation waits for the request whose `turn` is its `after`.
    turn: str | None = None
    after: str | None = None
    # And then for this long.
    delay_s: float = 0
    # The recorded answer, whose length in tokens becomes `max_tokens` unless that is less.
    reply: str | None = None
    # Only the standalone reference may look at these two: the prompt's document, and its length.
    document: int | None = None
    tokens: int = 0
    place: Place | None = None

    def made(self) -> Prompt:
        prompt = self.prompt() if callable(self.prompt) else self.prompt
        assert not isinstance(prompt, Blocks), "the workload turns blocks into tokens"
        self.prompt = prompt
        return prompt


def mix(values: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """Scramble 64-bit values one to one (the SplitMix64 finalizer)."""
    values = (values ^ (values >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return values ^ (values >> np.uint64(31))


def make_tokens(blocks: Blocks, number: int, seed: int, alphabet: Tokens) -> Tokens:
    """Equal ids give equal tokens. Whatever the ids do not cover is request `number`'s alone."""
    salt = mix(np.array([seed], np.uint64))
    starts = mix(np.array(blocks.ids, np.uint64) ^ salt)
    covered = (starts[:, None] + np.arange(blocks.size, dtype=np.uint64)).ravel()[: blocks.length]
    own = mix(mix(np.array([number], np.uint64)) + salt + np.uint64(1))
    rest = own + np.arange(blocks.length - len(covered), dtype=np.uint64)
    return alphabet.take((mix(np.concatenate([covered, rest])) % np.uint64(len(alphabet))).astype(np.intp))
