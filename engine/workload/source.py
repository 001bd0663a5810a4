"""A preset's workload: surveyed once, then streamed with arrival times for each burst."""

import functools
import itertools
import random
from array import array
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np

from flametune.engine.errors import InputError
from flametune.engine.model.shape import KV_BLOCK
from flametune.engine.model.tokenizer import Chat, Text, Tokenizer, Tokens
from flametune.engine.settings.schema import MAX_REQUESTS, WorkloadSettings
from flametune.engine.workload.folder import read_folder
from flametune.engine.workload.generate import Generator
from flametune.engine.workload.request import Blocks, Request, make_tokens
from flametune.engine.workload.request_file import RequestFile
from flametune.engine.workload.reuse import Reuse

# No tokenizer makes a token of more characters on average, so longer text is skipped unread.
CHARS_PER_TOKEN = 64


class Workload:
    """Making one reads and checks every row, so that bad input is refused before an engine starts."""

    def __init__(
        self,
        settings: WorkloadSettings,
        context: int,
        vocabulary: int,
        tokenizer: Callable[[], Tokenizer],
        kv_block: int = KV_BLOCK,
    ) -> None:
        """`tokenizer` is called only if there is text."""
        self.settings, self._context, self._vocabulary, self._tokenizer = (settings, context, vocabulary, tokenizer)
        self._kv_block = kv_block
        self._generator = None if settings.file else Generator(settings, tokenizer())
        self._path = Path(settings.file or "")
        self.file = RequestFile(self._path, settings) if settings.file and not self._path.is_dir() else None
        self._reorder = settings.shuffle or (settings.shuffle is None and not settings.file)
        self.prefixes_known = False
        reuse = self._survey()
        if settings.arrival == "trace" and not self._reorder and (np.diff(self.times) < 0).any():
            self._reorder = True
            reuse = self._survey()
        self.skipped = self.lengths.count(0)
        self.runnable = len(self.lengths) - self.skipped
        self.prompt_tokens = sum(self.lengths)
        self.cache_sizes, self.reused = reuse.curve()
        self.reusable_tokens = int(self.reused[-1]) if len(self.reused) else 0
        self.estimated = reuse.sampled_one_in > 1

    @property
    def ceiling(self) -> float | None:
        """The share of the prompt tokens that an unlimited cache would reuse."""
        return self.reusable_tokens / self.prompt_tokens if self.prefixes_known else None

    def arrivals(self, rate: float | None = None) -> Iterator[tuple[float, Request]]:
        """Each request that is not skipped, with the seconds after the start at which it is due."""
        load, draws = self.settings, random.Random(self.settings.seed)
        times, due = sorted(self.times) if load.arrival == "trace" else [], 0.0
        rows = zip(self._rows(), self.lengths, self.outputs, strict=False)
        for number, (request, length, output) in enumerate(rows):
            if not length:
                continue
            request.tokens, request.max_tokens = length, output
            if times and not rate:
                request.delay_s /= load.speed
            if isinstance(request.prompt, Blocks):
                request.prompt = functools.partial(make_tokens, request.prompt, number, load.seed, self._alphabet)
            yield (times[number] - times[0]) / load.speed if times and not rate else due, request
            if rate or load.arrival == "poisson":
                due += draws.expovariate(rate or load.rate)

    @functools.cached_property
    def _alphabet(self) -> Tokens:
        return np.array(sorted(i for i in self._tokenizer().vocabulary.values() if i < self._vocabulary), np.int32)

    def _survey(self) -> Reuse:
        # A length of 0 marks a request that is skipped.
        self.lengths, self.outputs, self.times = array("i"), array("i"), array("d")
        reuse = Reuse(self._kv_block)
        for request in self._rows():
            try:
                prompt, output = self._measure(request)
            except (InputError, UnicodeEncodeError) as error:
                place = f"{self.settings.file}, {request.place}: " if request.place else ""
                raise InputError(f"{place}{str(error).rstrip('.')}.") from None
            length = prompt.length if isinstance(prompt, Blocks) else len(prompt)
            fits = 0 < length <= self._context - output
            self.lengths.append(length * fits)
            self.outputs.append(output)
            if request.at is not None:
                self.times.append(request.at)
            if fits and (not isinstance(prompt, Blocks) or prompt.ids):
                self.prefixes_known = True
                reuse.add(prompt, request.salt)
        if not self.lengths:
            raise InputError(f"{self.settings.file or 'The workload'} holds no request (check workload.offset).")
        if self.file:
            self.file.check_named_fields()
        return reuse

    def _measure(self, request: Request) -> tuple[Tokens | Blocks, int]:
        if self.settings.arrival == "trace" and request.at is None:
            raise InputError('workload.arrival = "trace" needs a timestamp on every request')
        prompt = request.prompt() if callable(request.prompt) else request.prompt
        output = request.max_tokens
        if request.reply is not None:
            output = min(output, max(self._tokenizer().count([request.reply])[0], 1))
        text = self._tokenizer().prepare(prompt) if isinstance(prompt, (str, Chat)) else prompt
        if isinstance(text, Text):
            if not 0 < len(text.text) <= CHARS_PER_TOKEN * self._context:
                return Blocks(0), output
            text.text.encode()  # JSON can hold half of a surrogate pair, which no tokenizer takes.
            return self._tokenizer().encode([text])[0], output
        if not isinstance(text, Blocks) and text.max(initial=0) >= self._vocabulary:
            raise InputError(f"token id {text.max()} is outside the model's vocabulary of {self._vocabulary}")
        return text, output

    def _rows(self) -> Iterator[Request]:
        load = self.settings
        rows: Iterable[Request] = self._generator or self.file or read_folder(self._path, load)
        if self._generator and self._reorder:
            # A slice of a generated workload is a sample of it, not its first few documents.
            yield from self._slice(_reordered(list(rows), self._shuffle))
        elif self._reorder:
            by_time = functools.partial(list.sort, key=lambda request: request.at or 0)
            yield from _reordered(list(self._slice(rows)), self._shuffle if load.shuffle else by_time)
        else:
            yield from self._slice(rows)

    def _shuffle(self, requests: list[Request]) -> None:
        random.Random(self.settings.seed).shuffle(requests)

    def _slice(self, rows: Iterable[Request]) -> Iterator[Request]:
        load = self.settings
        rest = deque(rows, -load.offset) if load.offset < 0 else itertools.islice(rows, load.offset, None)
        for number, request in enumerate(itertools.islice(rest, load.limit)):
            if number == MAX_REQUESTS:
                raise InputError(
                    f"{load.file} holds more than the limit of {MAX_REQUESTS:,} requests; set workload.limit."
                )
            yield request


def _reordered(requests: list[Request], arrange: Callable[[list[Request]], None]) -> Iterator[Request]:
    """Rearrange the requests, but let each conversation fill its places with its turns in order."""
    first_turn: dict[str, int] = {}
    conversations: dict[int, deque[Request]] = {}
    belongs = {}
    for request in requests:
        if request.turn is not None:
            root = first_turn[request.turn] = belongs[id(request)] = first_turn.get(request.after or "", id(request))
            conversations.setdefault(root, deque()).append(request)
    arrange(requests)
    for request in requests:
        yield request if request.turn is None else conversations[belongs[id(request)]].popleft()
