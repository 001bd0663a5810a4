"""Writes live traffic as a trace of times, lengths and keyed block hashes, with no text."""

import hashlib
import secrets

import numpy as np
import orjson

from flametune.engine import clock
from flametune.engine.measure.recording import Journal
from flametune.engine.pool.flight import Flight

BLOCK_TOKENS = 64


class Capture:
    def __init__(self, journal: Journal) -> None:
        self._journal, self._began = journal, clock.now()
        # The key is never written down, so nobody can test a guessed prompt against the trace.
        self._key = secrets.token_bytes(32)

    def add(self, flight: Flight) -> None:
        request, outcome = flight.request, flight.outcome
        if outcome.error:
            return
        tokens, ids = np.asarray(request.prompt), []
        state = hashlib.blake2b(orjson.dumps(request.salt), digest_size=8, key=self._key)
        for start in range(0, len(tokens), BLOCK_TOKENS):
            state.update(tokens[start : start + BLOCK_TOKENS].tobytes())
            ids.append(int.from_bytes(state.digest()))
        row = {
            "timestamp": round((outcome.due - self._began) * 1000, 1),
            "input_length": len(tokens),
            "output_length": outcome.output_tokens,
            "block_size": BLOCK_TOKENS,
            "hash_ids": ids,
        }
        self._journal.append(orjson.dumps(row, option=orjson.OPT_APPEND_NEWLINE))
