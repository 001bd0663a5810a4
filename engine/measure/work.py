"""Checks that work was equal: between the arms of a comparison, and between the shards of a burst."""

from collections.abc import Sequence

from flametune.engine.measure.results import Pair

# A real model may stop a few tokens sooner in one arm, because batching changes its rounding.
TOKEN_TOLERANCE = 0.02
# The text that makes a user's server start cold adds up to this many tokens to a prompt.
LEAD_TOKENS = 24
# With fewer requests a shard, chance alone can leave one nearly idle.
MANY_REQUESTS = 8
FAR_LESS = 1 / 3


def unequal_work(pairs: Sequence[Pair]) -> str | None:
    """How the arms' work differs, if it does."""

    def totals(name: str) -> tuple[int, int]:
        return sum(getattr(pair.a, name) for pair in pairs), sum(getattr(pair.b, name) for pair in pairs)

    for pair in pairs:
        if pair.a.completed != pair.b.completed:
            return f"A completed {pair.a.completed:,} requests and B {pair.b.completed:,}"
    requests, _ = totals("completed")
    a, b = totals("prompt_tokens")
    if abs(a - b) > max(TOKEN_TOLERANCE * max(a, b), LEAD_TOKENS * requests):
        return f"A read {a:,} prompt tokens and B {b:,}"
    a, b = totals("output_tokens")
    if abs(a - b) > TOKEN_TOLERANCE * max(a, b):
        return f"A made {a:,} output tokens and B {b:,}"
    return None


def idle_shard(requests: Sequence[int], tokens: Sequence[int]) -> int | None:
    """A shard that had far fewer requests than the others, and far fewer tokens to compute as well."""
    if len(requests) < 2 or sum(requests) < MANY_REQUESTS * len(requests):
        return None
    idle = (shard for shard in range(len(requests)) if _far_less(requests, shard) and _far_less(tokens, shard))
    return next(idle, None)


def _far_less(amounts: Sequence[int], shard: int) -> bool:
    mean_of_others = (sum(amounts) - amounts[shard]) / (len(amounts) - 1)
    return amounts[shard] < FAR_LESS * mean_of_others
