"""Picks tokens on the cpu device, applying the options in the order that vLLM's GPU sampler does."""

from typing import Any

import numpy as np
import torch
from vllm.v1.outputs import LogprobsLists

NEVER = float("-inf")


class Sampler:
    def __init__(self, params: Any, prompt_length: int) -> None:
        self.params = params
        self._prompt_length = prompt_length
        self._random = None if params.seed is None else torch.Generator().manual_seed(params.seed)

    def pick(self, logits: torch.Tensor, tokens: list[int], allowed: torch.Tensor | None) -> int:
        params, scores = self.params, logits.clone()
        output = torch.tensor(tokens[self._prompt_length :], dtype=torch.long)
        if allowed is not None:
            scores[~allowed[: len(scores)]] = NEVER
        for token, bias in (params.logit_bias or {}).items():
            scores[token] += bias
        if len(output) < params.min_tokens:
            scores[list(params.all_stop_token_ids)] = NEVER
        if (penalty := params.repetition_penalty) != 1:
            seen = scores[tokens]
            scores[tokens] = torch.where(seen > 0, seen / penalty, seen * penalty)
        if params.frequency_penalty or params.presence_penalty:
            counts = torch.bincount(output, minlength=len(scores))
            scores -= params.frequency_penalty * counts + params.presence_penalty * (counts > 0)
        if params.temperature == 0:
            return int(scores.argmax())
        odds, order = (scores / params.temperature).softmax(0).sort(descending=True)
        odds[odds < params.min_p * odds[0]] = 0
        if params.top_k > 0:
            odds[params.top_k :] = 0
        odds[odds.cumsum(0) - odds >= params.top_p * odds.sum()] = 0
        return int(order[torch.multinomial(odds, 1, generator=self._random)])


def allowed_tokens(grammar_output: Any) -> dict[str, torch.Tensor]:
    """Unpack the bit masks of structured outputs."""
    if grammar_output is None:
        return {}
    bits = np.unpackbits(grammar_output.grammar_bitmask.view(np.uint8), axis=1, bitorder="little")
    return dict(zip(grammar_output.structured_output_request_ids, torch.from_numpy(bits).bool(), strict=False))


def pack_logprobs(logits: list[Any], sampled: list[list[int]], wanted: list[int | None]) -> LogprobsLists | None:
    """One row a request: the sampled token, then the likeliest ones."""
    counts = [count for count in wanted if count is not None]
    if not counts:
        return None
    top = max(counts)
    ids = np.zeros((len(logits), top + 1), np.int32)
    values, ranks = np.zeros(ids.shape, np.float32), np.zeros(len(logits), np.int32)
    for row, (scores, picked) in enumerate(zip(logits, sampled, strict=True)):
        if picked:
            scores = scores.log_softmax(0)
            chosen = picked + scores.topk(top).indices.tolist()
            ids[row], values[row], ranks[row] = chosen, scores[chosen], (scores >= scores[picked[0]]).sum()
    return LogprobsLists(ids, values, ranks)
