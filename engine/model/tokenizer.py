"""Turns prompts into the ids that vLLM would make, tokenizing shared text only once."""

import asyncio
import copy
import functools
import re
import threading
from collections import OrderedDict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from flametune.engine.errors import InputError, first_line
from flametune.engine.model.reading import fetching, read_model, vllm_here
from flametune.engine.model.shape import LLAMA_SHAPE

if TYPE_CHECKING:
    from flametune.engine.model.chat import ChatRenderer

T = TypeVar("T")
Tokens = NDArray[np.int32]

# The chat template where SmolLM2's tokenizer stands in for Llama's.
STAND_IN_TEMPLATE = str(Path(__file__).with_name("stand_in.jinja"))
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
    # The request's own options for the template, such as `chat_template_kwargs`.
    options: dict[str, Any] | None = None

    def body(self) -> dict[str, Any]:
        """Its fields in a request. With no choice of tool, a server needs no parser for them."""
        tools = {"tools": self.tools, "tool_choice": "none"} if self.tools else {}
        return {"messages": self.messages, **tools, **(self.options or {})}


Prompt = str | Tokens | Chat


class Tokenizer:
    def __init__(self, name: str, flags: Sequence[str] = (), *, through_vllm: bool = False) -> None:
        """`flags` are the `vllm serve` arguments of the model; without them the bundled shape stands in.

        Chats are always rendered by vLLM. Text goes through vLLM's choice of tokenizer only with `through_vllm`,
        which spares the rest ten seconds of importing.
        """
        self.name, self._flags = name, tuple(flags) or (LLAMA_SHAPE, f"--tokenizer={name}")
        with fetching(name, "pool.tokenizer"):
            self._model = self._load_through_vllm() if through_vllm else self._load_through_transformers()
        if not self._model.encode("word", add_special_tokens=False):
            raise InputError(f"{name} has no tokenizer; name one in pool.tokenizer.")
        self._core = _fast_core(self._model)
        marked, bare = self._model.encode("word"), self._model.encode("word", add_special_tokens=False)
        start = marked.index(bare[0])
        self._head, self._tail = np.array(marked[:start], np.int32), np.array(marked[start + len(bare) :], np.int32)
        self._cut = re.compile("|".join(cut for cut in CUTS if self._can_cut(cut)) or "(?!)")
        self._pieces: OrderedDict[tuple[str | None, str], Tokens] = OrderedDict()
        self._held = 0
        self._lock = threading.Lock()
        self._thread = ThreadPoolExecutor(1, "tokenizer")

    @functools.cached_property
    def vocabulary(self) -> dict[str, int]:
        """The ordinary tokens, without special or added ones."""
        added = {*self._model.all_special_ids, *(self._core.get_added_tokens_decoder() if self._core else ())}
        return {token: index for token, index in self._model.get_vocab().items() if index not in added}

    def prepare(self, prompt: Prompt, salt: str | None = None) -> Text | Tokens:
        """Render a chat. What is left to do for text is `encode`."""
        if isinstance(prompt, Chat):
            return self._render(prompt, salt)
        return Text(prompt, salt=salt) if isinstance(prompt, str) else prompt

    def tokenize(self, prompts: Sequence[Prompt], salts: Sequence[str | None], once: bool) -> list[Tokens | str]:
        """The ids of each prompt, or what is wrong with it."""
        rendered: list[Text | Tokens | str] = []
        for prompt, salt in zip(prompts, salts, strict=True):
            try:
                rendered.append(self.prepare(prompt, salt))
            except InputError as error:
                rendered.append(f"{str(error).rstrip('.')}.")
        encoded = iter(self.encode([one for one in rendered if isinstance(one, Text)], once=once))
        return [next(encoded) if isinstance(one, Text) else one for one in rendered]

    def encode(self, texts: Sequence[Text], once: bool = True) -> list[Tokens]:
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

    async def in_turn(self, work: Callable[..., T], *arguments: Any) -> T:
        """Do `work` off the event loop, first come first served. The library spreads each call over the cores."""
        return await asyncio.wrap_future(self._thread.submit(work, *arguments))

    def count(self, texts: Sequence[str]) -> list[int]:
        return [len(ids) for ids in self._encode(list(texts))]

    def forget(self) -> None:
        with self._lock:
            self._pieces.clear()
            self._held = 0

    def _load_through_vllm(self) -> Any:
        _, config = read_model(self._flags)
        from vllm.tokenizers import cached_tokenizer_from_config

        return cached_tokenizer_from_config(config.model_config)

    def _load_through_transformers(self) -> Any:
        from transformers import AutoTokenizer

        return AutoTokenizer.from_pretrained(self.name, trust_remote_code="--trust-remote-code" in self._flags)

    @functools.cached_property
    def _chat_renderer(self) -> "ChatRenderer":
        with vllm_here(), fetching(self.name, "pool.tokenizer"):
            from flametune.engine.model.chat import ChatRenderer

            return ChatRenderer(self._flags)

    def _render(self, chat: Chat, salt: str | None) -> Text | Tokens:
        renderer = self._chat_renderer
        try:
            prompt = renderer.render(chat.body())
        except Exception as error:  # A template is a program, and may raise anything.
            raise InputError(f"the chat template of {self.name} refuses it: {first_line(error)}") from None
        return Text(prompt, special=False, salt=salt) if isinstance(prompt, str) else np.array(prompt, np.int32)

    def _encode(self, texts: list[str]) -> list[Tokens]:
        if self._core is None:
            return [np.array(self._model.encode(text, add_special_tokens=False), np.int32) for text in texts]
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
        if core is None or core.pre_tokenizer is None or type(core.normalizer).__name__ not in ("NoneType", "NFC"):
            return False
        for token in core.get_added_tokens_decoder().values():
            if re.search(cut, f"a{token.content}a") or re.search(cut, f"字{token.content}。"):
                return False
            if token.rstrip and token.content[-1:].isalnum():
                return False

        def words(text: str) -> list[str]:
            return [word for word, _ in core.pre_tokenizer.pre_tokenize_str(text)]

        return words(PROBE) == [word for piece in re.split(cut, PROBE) for word in words(piece)]


def _fast_core(model: Any) -> Any:
    """A copy of the Rust tokenizer below `model`, if there is one and `model` adds nothing of its own to it."""
    core = copy.deepcopy(getattr(model, "backend_tokenizer", None))
    if core is None:
        return None
    core.no_truncation()
    core.no_padding()
    agrees = core.encode(PROBE, add_special_tokens=False).ids == model.encode(PROBE, add_special_tokens=False)
    return core if agrees else None
