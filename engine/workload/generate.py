"""Generated documents, with questions and follow-up turns on each."""

import functools
from collections.abc import Iterator

import numpy as np

from flametune.engine.model.tokenizer import Tokenizer
from flametune.engine.settings.schema import WorkloadSettings
from flametune.engine.workload.prose import Prose
from flametune.engine.workload.request import Request

# Written documents are kept up to about this many tokens.
KEPT_TOKENS = 2**25
SYSTEM, DOCUMENT, QUESTION, REPLY, DRAWS = range(5)


class Generator:
    def __init__(self, settings: WorkloadSettings, tokenizer: Tokenizer) -> None:
        self._settings, self._prose = settings, Prose(tokenizer)
        load, random = settings, np.random.default_rng((settings.seed, DRAWS))
        count = load.documents * load.questions
        self._lengths = self._draw(random, load.document_tokens, load.document_tokens_max, load.documents)
        self._outputs = self._draw(random, load.output_tokens, load.output_tokens_max, count * load.turns)
        self._documents = np.arange(count) // load.questions
        if load.popularity:
            weights = 1 / np.arange(1, load.documents + 1) ** load.popularity
            self._documents = np.sort(random.choice(load.documents, count, p=weights / weights.sum()))
        self._system = self._prose.write(load.system_tokens, (load.seed, SYSTEM), opening=True)
        kept = min(KEPT_TOKENS // max(max(self._lengths), 1), 2**16)
        self._document = functools.lru_cache(kept)(self._write_document)

    def __iter__(self) -> Iterator[Request]:
        turns = self._settings.turns
        for number, document in enumerate(map(int, self._documents)):
            for turn in range(turns):
                name = f"d{document}-q{number}"
                request = Request(
                    name if turns == 1 else f"{name}-t{turn}",
                    functools.partial(self._prompt, document, number, turn),
                    self._outputs[number * turns + turn],
                    ignore_eos=True,
                    document=document,
                )
                if turns > 1:
                    request.turn, request.after = request.id, f"{name}-t{turn - 1}" if turn else None
                yield request

    def _draw(self, random: np.random.Generator, low: int, high: int | None, count: int) -> list[int]:
        if high is None or high == low:
            return [low] * count
        if self._settings.lengths == "uniform":
            values = random.uniform(low, high, count)
        elif self._settings.lengths == "normal":
            values = random.normal((low + high) / 2, (high - low) / 6, count)
        else:
            values = np.exp(random.uniform(np.log(max(low, 1)), np.log(high), count))
        return [int(value) for value in values.round().clip(low, high)]

    def _write_document(self, document: int) -> str:
        return self._prose.write(
            self._lengths[document], (self._settings.seed, DOCUMENT, document), opening=not self._system
        )

    def _prompt(self, document: int, number: int, last_turn: int) -> str:
        load, text = self._settings, self._system + self._document(document)
        for turn in range(last_turn + 1):
            if turn:
                length = self._outputs[number * load.turns + turn - 1]
                text += self._prose.write(length, (load.seed, REPLY, number, turn), opening=False)
            text += self._prose.write(load.question_tokens, (load.seed, QUESTION, number, turn), opening=not text)
        return text
