"""Stands where vLLM's serving layers expect an engine, and passes their requests to the pool."""

import asyncio
import contextvars
import time
from collections.abc import AsyncIterator, Callable
from typing import Any

import numpy as np
from vllm import RequestOutput, SamplingParams
from vllm.config import VllmConfig
from vllm.exceptions import GenerationError, VLLMValidationError
from vllm.renderers import renderer_from_config

from flametune.engine import clock
from flametune.engine.measure.meter import Outcome
from flametune.engine.model.tokenizer import Text
from flametune.engine.pool.flight import Flight
from flametune.engine.pool.pool import Pool
from flametune.engine.wire import native
from flametune.engine.workload.request import Request

# The cache_salt of the request being rendered, which vLLM does not pass to its tokenizer.
SALT: contextvars.ContextVar[str | None] = contextvars.ContextVar("salt", default=None)
# Arguments of `generate` that a shard passes on to its engine.
FORWARDED = ("priority", "session_id", "reasoning_ended", "reasoning_parser_kwargs")


class PoolClient:
    errored = False
    # vLLM's layers keep a reference to this, and use it only on routes that we do not serve.
    input_processor = None

    def __init__(self, pool: Pool, config: VllmConfig, landed: Callable[[Flight], None]) -> None:
        self._pool, self._landed = pool, landed
        self.vllm_config, self.model_config = config, config.model_config
        self.renderer: Any = renderer_from_config(config)
        self._tokenize_whole = self.renderer._tokenize_text_prompt_async
        self.renderer._tokenize_text_prompt_async = self._tokenize

    def check_admission(self, *_: Any) -> None:
        """The gate has already refused what there is no room for."""

    async def generate(
        self, prompt: Any, params: SamplingParams, request_id: str, **options: Any
    ) -> AsyncIterator[RequestOutput]:
        if prompt["type"] != "token":
            raise VLLMValidationError("flametune serves text only, not images, audio or prompt_embeds.")
        if options.get("data_parallel_rank") is not None:
            raise VLLMValidationError("flametune places requests itself; remove X-data-parallel-rank.")
        ids = prompt["prompt_token_ids"]
        try:
            tokens = np.array(ids, np.int32)
        except OverflowError:
            raise VLLMValidationError("A token id is out of vocabulary.", parameter="prompt") from None
        pieces: asyncio.Queue[bytes | None] = asyncio.Queue()
        outcome = Outcome(clock.now() - max(time.time() - prompt.get("arrival_time", time.time()), 0))
        flight = Flight(
            Request(request_id, tokens, params.max_tokens or 1, salt=prompt.get("cache_salt")),
            outcome,
            lambda _: pieces.put_nowait(None),
            native.encode_request(params, {name: options[name] for name in FORWARDED if options.get(name) is not None}),
            pieces.put_nowait,
        )
        self._pool.submit(flight)
        try:
            while (piece := await pieces.get()) is not None:
                outputs, prompt_logprobs, finished = native.decode_piece(piece)
                yield RequestOutput(
                    request_id,
                    prompt.get("prompt"),
                    ids,
                    prompt_logprobs,
                    outputs,
                    finished,
                    num_cached_tokens=outcome.cached_tokens,
                )
        finally:
            self._pool.abort(flight)
            if outcome.ended:
                self._landed(flight)
        if outcome.error:
            raise (VLLMValidationError if outcome.rejected else GenerationError)(outcome.error)

    async def _tokenize(self, prompt: Any, params: Any) -> Any:
        plain = params.truncate_prompt_tokens is None and not params.return_token_offsets
        if not (plain and self._pool.tuning.tokenize_once):
            return await self._tokenize_whole(prompt, params)
        text = Text(prompt["prompt"], params.add_special_tokens, SALT.get())
        [ids] = await self._pool.tokenizer.in_turn(self._pool.tokenizer.encode, [text])
        # vLLM stops one token past the limit, and words its refusal by that count.
        kept = ids[: params.get_encode_kwargs()["max_length"]].tolist()
        return self.renderer._build_tokens_prompt(kept, prompt), False
