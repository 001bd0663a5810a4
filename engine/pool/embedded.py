"""A shard of our own: requests go through the tokenizer, a batcher and the wire to an engine's process."""

import asyncio
import time
from abc import abstractmethod
from collections import deque
from typing import Protocol

import numpy as np
from msgspec import structs

from flametune.engine import clock
from flametune.engine.errors import InputError, RunError
from flametune.engine.measure.events import TICK_S, Noted, Reading, Staged
from flametune.engine.model.tokenizer import Tokens
from flametune.engine.pool.flight import Flight
from flametune.engine.pool.shard import Backend, Owner, Shard
from flametune.engine.pool.together import until_one_fails
from flametune.engine.schedule.batching import Batcher
from flametune.engine.wire import messages
from flametune.engine.wire.codec import Packer
from flametune.engine.wire.frames import Frames, frame
from flametune.engine.wire.messages import Action, FromShard, Job, Launch, Opened, Progress, Ready, ToShard

# Text that is tokenized in one go. More is cheaper, but keeps the first of its prompts waiting.
GROUP_BLOCKS = 128


class Link(Protocol):
    """A byte stream to a shard's process. This is all that an embedded back end provides."""

    # Whether the pool expects output soon, for links that must poll.
    busy: bool

    async def open(self, launch: Launch) -> Opened: ...

    def send(self, data: bytes) -> None: ...

    async def receive(self) -> bytes:
        """Some bytes, or an exception if the process is gone."""

    async def close(self) -> None: ...


class EmbeddedBackend(Backend):
    embedded = True

    @abstractmethod
    def link(self) -> Link: ...

    def shard(self, index: int) -> Shard:
        return EmbeddedShard(index, self.owner, self.link())


class EmbeddedShard(Shard):
    def __init__(self, index: int, owner: Owner, link: Link) -> None:
        super().__init__(index, owner)
        self.link = link
        self._frames: Frames[FromShard] = Frames(FromShard)
        self._flights: dict[int, Flight] = {}
        self._untokenized: deque[Flight] = deque()
        self._arrived = asyncio.Event()
        self._batcher: Batcher[Job] = Batcher()
        self._packer = Packer()
        self._timer: asyncio.TimerHandle | None = None
        self._answers: deque[asyncio.Future[bool]] = deque()
        self._ready: Ready | None = None
        self._reading = Reading()
        self._silent_s = 0.0

    async def start(self) -> Ready:
        opened = await self.link.open(self.owner.plan.launch(self.index))
        self.log = opened.log
        for advice in opened.advice:
            self.owner.tell(Noted(advice, problem=True))
        while not self._ready:
            self._take(await self.link.receive())
        return self._ready

    async def run(self) -> None:
        await until_one_fails(self._listen(), self._feed(), self._watch_silence())

    async def close(self) -> None:
        if self._timer:
            self._timer.cancel()
        await self.link.close()

    def submit(self, flight: Flight) -> None:
        self._flights[flight.ticket.number] = flight
        self._untokenized.append(flight)
        self._arrived.set()

    def abort(self, flight: Flight) -> None:
        number = flight.ticket.number
        del self._flights[number]
        if self._batcher.remove(number):
            self._send(messages.Abort(number))
        self._flush()

    async def call(self, action: Action) -> bool:
        if action == "reset":
            self._packer = Packer()
        self._answers.append(answer := asyncio.Future[bool]())
        self._send(messages.Call(action))
        return await asyncio.shield(answer)

    def tune(self) -> None:
        tuning = self.owner.tuning
        knobs = messages.Knobs(
            gc_freeze=tuning.gc_freeze,
            token_budget=tuning.token_budget or 0,
            max_seqs=tuning.max_seqs or 0,
            hang_s=self.owner.hang_s,
        )
        self._send(knobs)
        self._flush()

    def reading(self) -> Reading:
        if self._reading.queue is None:
            return self._reading
        return structs.replace(self._reading, queue=self._reading.queue + len(self._untokenized) + len(self._batcher))

    def count_batch(self, input_bytes: int, packed_bytes: int, cpu_s: float) -> None:
        self.owner.meter.sent(input_bytes, packed_bytes, cpu_s)

    async def _listen(self) -> None:
        while True:
            self._take(await self.link.receive())
            self._silent_s = 0.0

    async def _watch_silence(self) -> None:
        """Silence is counted in ticks, so that a pause of our own process is not held against the shard."""
        hang_s = self.owner.plan.settings.hang_s
        while self._silent_s < hang_s:
            await asyncio.sleep(TICK_S)
            self._silent_s += TICK_S
        raise RunError(f"it said nothing for {hang_s:g} s")

    def _take(self, data: bytes) -> None:
        for message in self._frames.feed(data):
            match message:
                case Progress():
                    self._report(message)
                case messages.Pulse(reading):
                    self._reading = reading
                case messages.Answer(ok):
                    self._answers.popleft().set_result(ok)
                case messages.Stage(stage):
                    self.owner.tell(Staged(stage, self.index))
                case Ready():
                    self._ready = message
                case messages.Down(reason, bad_input):
                    raise (InputError if bad_input else RunError)(reason)

    def _report(self, progress: Progress) -> None:
        owner, flights = self.owner, self._flights
        owner.meter.paused(self.index, progress.gc_pauses_ms)
        for number, cached_tokens in progress.firsts:
            if flight := flights.get(number):
                flight.outcome.cached_tokens = cached_tokens
                owner.started(flight)
                owner.meter.prefilled(flight.outcome)
        for number, piece in progress.pieces:
            if (flight := flights.get(number)) and flight.stream:
                flight.streamed = True
                flight.stream(piece)
        for done in progress.done:
            if flight := flights.pop(done.number, None):
                self._batcher.remove(done.number)
                outcome = flight.outcome
                outcome.text, outcome.output_tokens, outcome.rejected = done.text, done.output_tokens, done.rejected
                owner.ended(flight, done.error)
        if progress.forgotten:
            self._packer, sent = Packer(), self._batcher.sent
            self._send_batch([sent[number] for number in progress.forgotten if number in sent])
        self._flush()

    async def _feed(self) -> None:
        """Tokenize what was submitted, in order and off the loop, and pass it on."""
        while True:
            await self._arrived.wait()
            self._arrived.clear()
            while self._untokenized:
                group = self._next_group()
                for flight, tokens in zip(group, await self._tokenize(group), strict=True):
                    if flight.ticket.number in self._flights:
                        self._batch(flight, tokens)
                self._flush()

    def _next_group(self) -> list[Flight]:
        group, blocks = [], 0.0
        while self._untokenized and blocks < GROUP_BLOCKS:
            group.append(flight := self._untokenized.popleft())
            blocks += flight.ticket.blocks - flight.ticket.cached_blocks
        return group

    async def _tokenize(self, group: list[Flight]) -> list[Tokens | str]:
        prompts = [flight.request.made() for flight in group]
        if len(given := [prompt for prompt in prompts if isinstance(prompt, np.ndarray)]) == len(group):
            return [*given]
        salts, tokenizer = [flight.request.salt for flight in group], self.owner.tokenizer
        return await tokenizer.in_turn(tokenizer.tokenize, prompts, salts, self.owner.tuning.tokenize_once)

    def _batch(self, flight: Flight, tokens: Tokens | str) -> None:
        request, number = flight.request, flight.ticket.number
        if isinstance(tokens, str):
            del self._flights[number]
            flight.outcome.rejected = True
            self.owner.ended(flight, tokens)
            return
        self.owner.sized(flight, len(tokens))
        job = Job(
            number=number,
            tokens=tokens.tobytes(),
            max_tokens=request.max_tokens,
            ignore_eos=request.ignore_eos,
            salt=request.salt,
            sampling=request.sampling,
            native=flight.native,
        )
        self._batcher.add(number, job, flight.ticket.arrived)

    def _flush(self) -> None:
        batcher, tuning, now = self._batcher, self.owner.tuning, clock.now()
        if self._timer:
            self._timer.cancel()
        while (due := batcher.due(tuning)) is not None and due <= now:
            self._send_batch(batcher.take(tuning))
        self._timer = None if due is None else asyncio.get_running_loop().call_later(due - now, self._flush)
        self.link.busy = bool(batcher.sent)

    def _send_batch(self, jobs: list[Job]) -> None:
        began = time.thread_time()
        batch, input_bytes = self._packer.pack(jobs, self.owner.tuning.compression)
        self.count_batch(input_bytes, len(batch.data), time.thread_time() - began)
        self._send(batch)

    def _send(self, message: ToShard) -> None:
        self.link.send(frame(message))
