"""Seeded text of an exact length in tokens, which compresses about as prose does."""

import re

import numpy as np

from flametune.engine.errors import InputError
from flametune.engine.model.tokenizer import Tokenizer

WORDS = 2000
# These three give zlib the ratio that it gets on English prose.
ZIPF = 1.1
PHRASE_ODDS = 0.55
SENTENCE_WORDS = 9


class Prose:
    """Every word and mark is one token of the model's own vocabulary, so counting them is exact."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        # Tokenizers number their tokens roughly from common to rare.
        ordered = sorted(tokenizer.vocabulary, key=tokenizer.vocabulary.__getitem__)
        found = (re.fullmatch(r"[Ġ▁ ]([a-z]{2,})", token) for token in ordered)
        candidates = [match[1] for match in found if match][: 2 * WORDS]
        base = tokenizer.count(["the"])[0]
        counts = zip(
            candidates,
            tokenizer.count([f"the {word}. the," for word in candidates]),
            tokenizer.count(candidates),
            strict=True,
        )
        fit = [(word, bare == 1) for word, inside, bare in counts if inside == base + 4][:WORDS]
        self._openers = [word for word, opens in fit if opens]
        if len(fit) < 100 or not self._openers:
            raise InputError(f"{tokenizer.name} has too few English words to generate text; set workload.file.")
        self._words = np.array([f" {word}" for word, _ in fit] + [".", ","], object)
        weights = 1 / np.arange(2, len(fit) + 2) ** ZIPF
        self._odds = np.cumsum(weights / weights.sum())[:-1]
        self._follower = np.searchsorted(self._odds, np.random.default_rng(0).random(len(fit)))

    def write(self, tokens: int, seed: tuple[int, ...], *, opening: bool) -> str:
        """Text that starts a prompt if `opening`, and otherwise continues one."""
        if not tokens:
            return ""
        random = np.random.default_rng(seed)
        words = np.searchsorted(self._odds, random.random(tokens))
        phrase = np.flatnonzero(random.random(tokens - 1) < PHRASE_ODDS)
        for _ in range(3):
            words[phrase + 1] = self._follower[words[phrase]]
        marks = np.cumsum(random.integers(3, 2 * SENTENCE_WORDS, tokens // 3 + 1))
        marks = marks[marks < tokens]
        words[marks] = len(self._words) - random.integers(1, 3, len(marks))
        # An even draw for the first word keeps different texts from starting alike.
        words[0] = random.integers(len(self._follower))
        text = self._words[words].tolist()
        if opening:
            text[0] = self._openers[words[0] % len(self._openers)]
        return "".join(text)
