"""How much an engine takes on at once under the knobs."""

from typing import NamedTuple, Self

from flametune.engine.settings.knobs import Tuning

# What vLLM picks on the largest cards, for engines that have not told their limits.
USUAL_TOKEN_BUDGET = 16_384
USUAL_MAX_SEQS = 1024


class Limits(NamedTuple):
    step_tokens: int
    running: int

    @classmethod
    def of(cls, tuning: Tuning) -> Self:
        step_tokens = tuning.token_budget or USUAL_TOKEN_BUDGET
        running = min(tuning.max_seqs or USUAL_MAX_SEQS, step_tokens)
        return cls(step_tokens, running if tuning.async_admission else min(running, tuning.batch_limit))
