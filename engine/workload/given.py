"""Checks a prompt that a program hands over, before it can reach a batch with other requests."""

from numbers import Integral
from typing import Any

import numpy as np
from msgspec import ValidationError, msgpack

from flametune.engine.errors import InputError, first_line
from flametune.engine.model.tokenizer import Chat, Prompt, Text, Tokenizer
from flametune.engine.workload.messages import chat_messages
from flametune.engine.workload.records import RowError
from flametune.engine.workload.request import Request
from flametune.engine.workload.source import CHARS_PER_TOKEN

# A tokenizer adds no more special tokens than this.
SPECIAL_TOKENS = 8


def given_request(
    prompt: Any, *, max_tokens: Any, cache_salt: Any, sampling: dict[str, Any], vocabulary: int
) -> Request:
    if not isinstance(max_tokens, Integral) or not 1 <= int(max_tokens) < 2**31:
        raise InputError(f"generate: max_tokens = {max_tokens!r:.40} must be a whole number from 1 up.")
    return Request(
        id="",
        prompt=_prompt(prompt, vocabulary),
        max_tokens=int(max_tokens),
        sampling={name: _sendable(name, value, Any) for name, value in sampling.items()},
        salt=_sendable("cache_salt", cache_salt, str | None),
    )


async def require_room(request: Request, tokenizer: Tokenizer, context: int) -> None:
    """An engine would stop at the end of its context, and say nothing of the tokens that are missing."""
    prompt, room = request.made(), context - request.max_tokens
    text = await tokenizer.in_turn(tokenizer.prepare, prompt) if isinstance(prompt, Chat) else tokenizer.prepare(prompt)
    if isinstance(text, Text):
        if len(text.text.encode()) + SPECIAL_TOKENS <= room:
            return
        if len(text.text) > CHARS_PER_TOKEN * context:
            raise InputError(f"generate: the prompt is far longer than pool.max_model_len = {context:,} tokens.")
        [text] = await tokenizer.in_turn(tokenizer.encode, [text], False)
    if len(text) > room:
        raise InputError(
            f"generate: {len(text):,} prompt tokens and max_tokens = {request.max_tokens:,} "
            f"do not fit pool.max_model_len = {context:,}."
        )


def _prompt(prompt: Any, vocabulary: int) -> Prompt:
    if isinstance(prompt, str) and prompt:
        return str(_sendable("the prompt", prompt, str))
    try:
        items = [] if isinstance(prompt, bytes | dict) else list(prompt)
    except TypeError:
        items = []
    if items and all(isinstance(item, dict) for item in items):
        try:
            return Chat(chat_messages(_sendable("a message", items, list[dict[str, Any]])))
        except RowError as error:
            raise InputError(f"generate: {error}.") from None
    if not items or not all(isinstance(item, int | np.integer) for item in items):
        raise InputError("generate: the prompt must be text, a list of token ids or a list of messages, and not empty.")
    for token in (min(items), max(items)):
        if not 0 <= token < vocabulary:
            raise InputError(f"generate: token id {token} is out of vocabulary; ids run from 0 to {vocabulary - 1}.")
    return np.array(items, np.int32)


def _sendable(name: str, value: Any, kind: Any) -> Any:
    try:
        return msgpack.decode(msgpack.encode(value), type=kind)
    except UnicodeEncodeError:
        raise InputError(f"generate: {name} holds half of a surrogate pair, which is not text.") from None
    except (TypeError, OverflowError, RecursionError, ValidationError) as error:
        raise InputError(f"generate: {name} cannot be sent: {first_line(error)}.") from None
