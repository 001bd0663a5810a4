"""Turns prompts into the ids that vLLM would make, tokenizing shared text only once."""

import asyncio
import functools
import json
import re
import threading
from collections import OrderedDict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from flametune.engine.errors import InputError, first_line
from flametune.engine.model.shape import fetching

Tokens = NDArray[np.int32]

PIECE_CHARS = 1024
CACHE_BYTES = 96 * 2**20
# Where a text may be cut: before a space between letters, and before a CJK stop after a CJK letter.
CUTS = (r"(?<=[^\W\d_])(?= [^\W\d_])", r"(?<=[\u3041-\u3096\u4e00-\u9fa5])(?=[。，、])")
PROBE = "It's one of the   12,345 Words:\n\n don't naïve слово два\tx y. 你好，世界。これは、本 z"


class Text(NamedTuple):
    """Text to tokenize. A rendered chat already holds its special tokens, so `special` is off for it."""

    text: str
    special: bool = True
    salt: str | None = None


class Chat(NamedTuple):
    messages: list[dict[str, Any]]
    tools: list[dict[str, Any]] | None = None


class Tokenizer:
    def __init__(self, name: str, options: dict[str, Any] | None = None) -> None:
        """`options` are the pool's pass-through engine arguments."""
        from transformers import AutoTokenizer

        options = options or {}
        self.name = name
        with fetching(name):
            self._model: Any = AutoTokenizer.from_pretrained(
                name,
                trust_remote_code=bool(options.get("trust_remote_code")),
                revision=options.get("tokenizer_revision", options.get("revision")),
            )
            self._core = self._model.backend_tokenizer
            if template := options.get("chat_template"):
                self._model.chat_template = template if "{" in template else Path(template).read_text()
        self._core.no_truncation()
        self._core.no_padding()
        marked = self._core.encode("word")
        own = [index for index, sequence in enumerate(marked.sequence_ids) if sequence is not None]
        self._head = np.array(marked.ids[: own[0]], np.int32)
        self._tail = np.array(marked.ids[own[-1] + 1 :], np.int32)
        self._cut = re.compile("|".join(cut for cut in CUTS if self._can_cut(cut)) or "(?!)")
        self._pieces: OrderedDict[tuple[str | None, str], Tokens] = OrderedDict()
        self._held = 0
        self._lock = threading.Lock()
        self._thread = ThreadPoolExecutor(1, "tokenizer")

    @functools.cached_property
    def vocabulary(self) -> dict[str, int]:
        """The ordinary tokens, without special or added ones."""
        added = self._core.get_added_tokens_decoder()
        return {token: index for token, index in self._core.get_vocab().items() if index not in added}

    def render(self, chat: Chat) -> str:
        messages = [_as_vllm_passes(message) for message in chat.messages]
        try:
            return str(
                self._model.apply_chat_template(messages, tools=chat.tools, tokenize=False, add_generation_prompt=True)
            )
        except Exception as error:  # A template is a program, and may raise anything.
            raise InputError(f"the chat template of {self.name} refuses it: {first_line(error)}") from None

    def encode(self, texts: Sequence[Text], *, once: bool = True) -> list[Tokens]:
        """With `once`, pieces of text that were seen before, under the same salt, are not tokenized again."""
        if not once:
            bodies = [[ids] for ids in self._encode([text.text for text in texts])]
        else:
            split = [[(text.salt, piece) for piece in self._split(text.text)] for text in texts]
            with self._lock:
                known = self._recall(dict.fromkeys(key for keys in split for key in keys))
            bodies = [[known[key] for key in keys] for keys in split]
        return [
            np.concatenate([self._head, *body, self._tail] if text.special else body)
            for text, body in zip(texts, bodies, strict=True)
        ]

    async def encode_soon(self, texts: Sequence[Text], *, once: bool = True) -> list[Tokens]:
        """`encode` off the event loop, first come first served. The library spreads each call over the cores."""
        return await asyncio.wrap_future(self._thread.submit(self.encode, texts, once=once))

    def count(self, texts: Sequence[str]) -> list[int]:
        return [len(ids) for ids in self._encode(list(texts))]

    def forget(self) -> None:
        with self._lock:
            self._pieces.clear()
            self._held = 0

    def _encode(self, texts: list[str]) -> list[Tokens]:
        return [np.array(one.ids, np.int32) for one in self._core.encode_batch_fast(texts, add_special_tokens=False)]

    def _recall(self, wanted: dict[tuple[str | None, str], Any]) -> dict[tuple[str | None, str], Tokens]:
        def weight(key: tuple[str | None, str]) -> int:
            return 300 + len(key[1]) + self._pieces[key].nbytes

        if new := [key for key in wanted if key not in self._pieces]:
            self._pieces.update(zip(new, self._encode([piece for _, piece in new]), strict=True))
            self._held += sum(map(weight, new))
        for key in wanted:
            wanted[key] = self._pieces[key]
            self._pieces.move_to_end(key)
        while self._held > CACHE_BYTES:
            self._held -= weight(next(iter(self._pieces)))
            self._pieces.popitem(last=False)
        return wanted

    def _split(self, text: str) -> list[str]:
        """Each cut depends only on the text up to it, so equal prefixes fall into equal pieces."""
        pieces, start = [], 0
        while cut := self._cut.search(text, start + PIECE_CHARS):
            pieces.append(text[start : cut.start()])
            start = cut.start()
        return [*pieces, text[start:]]

    def _can_cut(self, cut: str) -> bool:
        """A cut keeps the ids only where the tokenizer splits anyway, before it merges anything."""
        core = self._core
        if core.pre_tokenizer is None or type(core.normalizer).__name__ not in ("NoneType", "NFC"):
            return False
        for token in core.get_added_tokens_decoder().values():
            if re.search(cut, f"a{token.content}a") or re.search(cut, f"字{token.content}。"):
                return False
            if token.rstrip and token.content[-1:].isalnum():
                return False

        def words(text: str) -> list[str]:
            return [word for word, _ in core.pre_tokenizer.pre_tokenize_str(text)]

        return words(PROBE) == [word for piece in re.split(cut, PROBE) for word in words(piece)]


def _as_vllm_passes(message: dict[str, Any]) -> dict[str, Any]:
    """vLLM joins text parts and parses tool arguments before the template sees them."""
    content = message.get("content") or ""
    if isinstance(content, list):
        content = "\n".join(part if isinstance(part, str) else part["text"] for part in content)
    passed = {**message, "content": content}
    if calls := message.get("tool_calls"):
        passed["tool_calls"] = [
            {**call, "function": {**call["function"], "arguments": _parsed(call["function"].get("arguments"))}}
            for call in calls
        ]
    return passed


def _parsed(arguments: Any) -> Any:
    return json.loads(arguments or "{}") if isinstance(arguments, str | None) else arguments
