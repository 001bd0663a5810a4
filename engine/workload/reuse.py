"""How many prompt tokens a least-recently-used cache of any size would reuse."""

from array import array

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from flametune.engine.model.shape import KV_BLOCK
from flametune.engine.model.tokenizer import Tokens
from flametune.engine.workload.request import Blocks, mix

GATHERED = 2**18
# Beyond this many blocks, an ever smaller share of them is followed, chosen by hash.
FOLLOWED = 2**21


class Reuse:
    def __init__(self, kv_block: int = KV_BLOCK) -> None:
        self._weights = mix(np.arange(1, kv_block + 1, dtype=np.uint64)) | np.uint64(1)
        self.sampled_one_in = 1
        self._total = 0
        self._ids, self._rows = array("Q"), array("q")
        self._keys, self._tokens = np.empty(0, np.uint64), np.empty(0, np.int32)

    def add(self, prompt: Tokens | Blocks, salt: str | None = None) -> None:
        """Take in the next prompt."""
        if isinstance(prompt, Blocks):
            self._ids.extend(prompt.ids)
            count, size, length = len(prompt.ids), prompt.size, prompt.length
        else:
            # vLLM caches whole blocks, and always computes a prompt's last token.
            size, length = len(self._weights), len(prompt)
            count = (length - 1) // size
            ids = prompt[: count * size].astype(np.uint64).reshape(count, size) @ self._weights
            self._ids.frombytes((ids + np.uint64(xxh3_64_intdigest((salt or "").encode()))).tobytes())
        if count:
            self._rows.extend((count, size, min(length - (count - 1) * size, size)))
        if len(self._ids) >= GATHERED:
            self._chain()

    def curve(self) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """Cache sizes in tokens, ascending, and the tokens reused with each."""
        self._chain()
        keys, tokens, scale = self._keys, self._tokens.astype(np.int64), self.sampled_one_in
        order = np.argsort(keys, kind="stable")
        again = np.flatnonzero(keys[order][1:] == keys[order][:-1])
        now, before = order[again + 1], order[again]
        by_time = np.argsort(now)
        now, before = now[by_time], before[by_time]
        # Between two uses of a block lie all the tokens in between, less those used twice in there.
        elapsed = np.cumsum(tokens)
        needed = (elapsed[now] - elapsed[before] - _weight_of_larger_earlier(before, tokens[now])) * scale
        hits = np.minimum(tokens[now], tokens[before])
        by_size = np.argsort(needed)
        # A sample's misses scale up well, but its hits hang on whether it caught the hottest blocks.
        missed = (int(tokens.sum()) - np.cumsum(hits[by_size])) * scale
        return needed[by_size], np.maximum(self._total - missed, 0)

    def _chain(self) -> None:
        """Give each gathered block a key that covers its whole prefix."""
        if not self._rows:
            return
        counts, sizes, lasts = np.array(self._rows).reshape(-1, 3).T
        ends = np.cumsum(counts)
        starts = np.repeat(ends - counts, counts)
        positions = (np.arange(ends[-1]) - starts).astype(np.uint64)
        terms = mix(np.array(self._ids, np.uint64) + mix(positions + np.uint64(1)))
        sums = np.cumsum(terms)
        tokens = np.repeat(sizes, counts).astype(np.int32)
        tokens[ends - 1] = lasts
        self._total += int(tokens.sum())
        keys = mix(sums - (sums - terms)[starts])
        self._keys, self._tokens = np.concatenate([self._keys, keys]), np.concatenate([self._tokens, tokens])
        self._ids, self._rows = array("Q"), array("q")
        while (
            kept := self._keys % np.uint64(self.sampled_one_in) == 0
        ).sum() > FOLLOWED and self.sampled_one_in < 2**20:
            self.sampled_one_in *= 2
        self._keys, self._tokens = self._keys[kept], self._tokens[kept]


def _weight_of_larger_earlier(values: NDArray[np.intp], weights: NDArray[np.int64]) -> NDArray[np.int64]:
    """For each value, the total weight of the larger ones before it, by one radix pass a bit."""
    order, result = np.arange(len(values)), np.zeros(len(values), np.int64)
    for bit in reversed(range(int(values.max(initial=0)).bit_length())):
        shifted = values[order] >> bit
        ones = (shifted & 1).astype(bool)
        counted = weights[order] * ones
        passed = np.cumsum(counted) - counted
        opens = np.diff(shifted >> 1, prepend=-1) != 0
        result[order] += (passed - np.maximum.accumulate(passed * opens)) * ~ones
        order = np.concatenate([order[~ones], order[ones]])
    return result
