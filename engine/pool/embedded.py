"""The pool of embedded engines: requests go through the scheduler, the tokenizer, a batcher and the wire."""

import asyncio
import functools
import secrets
import time
from abc import abstractmethod
from collections import deque
from dataclasses import dataclass
from typing import Any, Literal

from msgspec import structs

from flametune.engine.errors import InputError, RunError
from flametune.engine.measure.events import Reading
from flametune.engine.model.tokenizer import Chat, Text, Tokens
from flametune.engine.pool.base import Flight, Pool
from flametune.engine.pool.shard import Link, Shard
from flametune.engine.schedule.batching import Batcher
from flametune.engine.schedule.scheduler import FATAL_STRIKES, Scheduler
from flametune.engine.schedule.ticket import FLOPS_PER_BYTE, Cost, Ticket
from flametune.engine.schedule.tree import BLOCK_BYTES, block_keys
from flametune.engine.settings.knobs import KNOBS, Tuning
from flametune.engine.settings.schema import Slo
from flametune.engine.wire.codec import Packer
from flametune.engine.wire.messages import TOKENIZER_PROBE, Abort, Job, Launch, Progress, Ready, Tune

# Text that is tokenized in one go. More is cheaper, but keeps the first of its prompts waiting.
GROUP_BLOCKS = 128
RESET_TRIES = 50


@dataclass(slots=True, eq=False)
class Entry:
    flight: Flight
    ticket: Ticket
    prompt: Text | Tokens
    streamed: bool = False


class EmbeddedPool(Pool):
    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        shape, count = self.plan.shape, self.plan.shards
        read = 2 * shape.kv_values * FLOPS_PER_BYTE / shape.token_flops
        self.scheduler = Scheduler(count, Cost(shape.attention_flops / shape.token_flops, read))
        self.shards: list[Shard] = []
        self._batchers: list[Batcher[Job]] = [Batcher() for _ in range(count)]
        self._packers = [Packer() for _ in range(count)]
        self._timers: dict[int, asyncio.TimerHandle] = {}
        self._entries: dict[int, Entry] = {}
        self._numbers: dict[Flight, int] = {}
        # Released requests in order, each with its strikes then: more by now mean that it was recalled.
        self._released: deque[tuple[Entry, int]] = deque()
        self._feeder: asyncio.Task[None] | None = None
        self._dispatching = False

    @abstractmethod
    def link(self, index: int) -> Link: ...

    def count_batch(self, input_bytes: int, packed_bytes: int, cpu_s: float) -> None:
        self.meter.sent(input_bytes, packed_bytes, cpu_s)

    async def start(self) -> None:
        plan, pool_id = self.plan, secrets.token_hex(4)
        for index in range(plan.shards):
            launch = Launch(
                pool_id,
                index,
                plan.shards,
                plan.device,
                plan.settings.profile,
                plan.flags(),
                plan.at_least,
                plan.needed_bytes,
                plan.settings.hang_s,
            )
            self.shards.append(Shard(launch, functools.partial(self.link, index), self, self.tell))
        for settled in asyncio.as_completed([shard.settled.wait() for shard in self.shards]):
            await settled
            if failure := next((shard.failure for shard in self.shards if shard.failure), None):
                raise failure

    async def close(self) -> None:
        self._fail(RunError("The pool was closed."))
        if self._feeder:
            self._feeder.cancel()
        await asyncio.gather(*(shard.close() for shard in self.shards))

    def tune(self, tuning: Tuning, slo: Slo) -> None:
        for knob in KNOBS.values():
            if limit := self.limits.get(knob.limit):
                if (value := getattr(tuning, knob.name) or limit) > limit:
                    raise InputError(f"tuning.{knob.name} = {value} is above the pool's {knob.limit} of {limit}.")
                tuning = structs.replace(tuning, **{knob.name: value})
        self.tuning = tuning
        deadline_ms = slo.ttft_ms or slo.latency_ms
        self.scheduler.tune(tuning, deadline_ms and deadline_ms / 1000)
        for shard in self.shards:
            self._send_tuning(shard)
            self._flush(shard.index)
        self._dispatch_soon()

    async def reset(self) -> None:
        # Aborted requests hold their blocks for another step or two, and vLLM refuses until then.
        for _ in range(RESET_TRIES):
            if all(await self._call("reset")):
                self._packers = [Packer() for _ in self.shards]
                self.scheduler.forget()
                self.tokenizer.forget()
                return
            await asyncio.sleep(0.1)
        raise RunError("vLLM refused to reset its prefix cache, so the burst would not start cold.")

    async def sleep(self) -> None:
        if not all(await self._call("sleep")):
            raise RunError("A shard failed while it gave up its card.")

    async def wake(self) -> None:
        if not all(await self._call("wake")):
            raise RunError("A shard failed while it took back its card.")

    @property
    def backlog(self) -> int:
        return len(self.scheduler.backlog) + len(self._released)

    @property
    def healthy(self) -> bool:
        return any(shard.up for shard in self.shards)

    def readings(self) -> list[Reading]:
        return [
            structs.replace(shard.reading, queue=shard.reading.queue + len(batcher))
            if shard.reading.queue is not None
            else shard.reading
            for shard, batcher in zip(self.shards, self._batchers, strict=True)
        ]

    def submit(self, flight: Flight) -> None:
        if self.failure:
            asyncio.get_running_loop().call_soon(self.land, flight, str(self.failure))
            return
        request, given = flight.request, flight.request.made()
        prompt: Text | Tokens
        if isinstance(given, str | Chat):
            plain = isinstance(given, str)
            prompt = Text(given if isinstance(given, str) else self.tokenizer.render(given), plain, request.salt)
            data = prompt.text.encode()
        else:
            prompt, data = given, given.tobytes()
        keys = block_keys(data, request.salt)
        ticket = self.scheduler.add(keys, len(data) / BLOCK_BYTES, request.max_tokens, flight.outcome.due)
        self._entries[ticket.number] = Entry(flight, ticket, prompt)
        self._numbers[flight] = ticket.number
        self._dispatch_soon()

    def abort(self, flight: Flight) -> None:
        if (number := self._numbers.get(flight)) is not None:
            shard = self._entries[number].ticket.shard
            if shard is not None and number in self._batchers[shard].sent:
                self.shards[shard].send(Abort(number))
            self._remove(number)
            if shard is not None:
                self._flush(shard)

    def shard_up(self, index: int, ready: Ready) -> None:
        if ready.probe != self.tokenizer.encode([Text(TOKENIZER_PROBE)])[0].tolist():
            raise InputError(
                f"vLLM tokenizes {self.plan.tokenizer} unlike transformers; set pool.vllm.tokenizer_mode=hf."
            )
        self.card, self.block_size = ready.card, ready.block_size
        self.kv_blocks = min(self.kv_blocks or ready.kv_blocks, ready.kv_blocks)
        self.limits = {name: min(self.limits.get(name, limit), limit) for name, limit in ready.limits.items()}
        self.shards[index].up = True
        self._send_tuning(self.shards[index])
        self.scheduler.shard_up(index, ready.kv_blocks * ready.block_size)
        self._dispatch_soon()

    def shard_down(self, index: int) -> None:
        self.meter.fault()
        self._batchers[index], self._packers[index] = Batcher(), Packer()
        inside = [self._entries[ticket.number] for ticket in self.scheduler.lanes[index].active]
        self.scheduler.shard_down(index)
        for entry in inside:
            if entry.streamed:
                self.land(self._remove(entry.ticket.number), "The shard failed after part of the output was sent.")
            elif entry.ticket.strikes >= FATAL_STRIKES:
                self.land(self._remove(entry.ticket.number), f"{FATAL_STRIKES} engines died with this request inside.")
            else:
                entry.flight.outcome.first = None
        if all(shard.failure for shard in self.shards):
            self._fail(self.shards[index].failure)
        self._dispatch_soon()

    def shard_progress(self, index: int, progress: Progress) -> None:
        now, entries = time.monotonic(), self._entries
        self.meter.paused(index, progress.gc_pauses_ms)
        for number, cached_tokens in progress.firsts:
            if entry := entries.get(number):
                outcome = entry.flight.outcome
                outcome.first, outcome.cached_tokens = now, cached_tokens
                self.scheduler.started(entry.ticket, now)
                self.meter.started()
                self.meter.prefilled(outcome)
        for number, piece in progress.pieces:
            if (entry := entries.get(number)) and entry.flight.stream:
                entry.streamed = True
                entry.flight.stream(piece)
        for done in progress.done:
            if done.number in entries:
                flight = self._remove(done.number)
                outcome = flight.outcome
                outcome.text, outcome.output_tokens, outcome.rejected = (done.text, done.output_tokens, done.rejected)
                self.land(flight, done.error)
        if progress.forgotten:
            self._packers[index] = Packer()
            sent = self._batchers[index].sent
            self._send_batch(index, [sent[number] for number in progress.forgotten if number in sent])
        self._flush(index)
        self._dispatch_soon()

    async def _call(self, action: Literal["reset", "sleep", "wake"]) -> list[bool]:
        answers = await asyncio.gather(*(shard.call(action) for shard in self.shards))
        if failure := next((shard.failure for shard in self.shards if shard.failure), None):
            raise failure
        return answers

    def _fail(self, failure: RunError | None) -> None:
        self.failure = failure
        for number in list(self._entries):
            if number in self._entries:
                self.land(self._remove(number), str(failure))

    def _remove(self, number: int) -> Flight:
        entry = self._entries.pop(number)
        del self._numbers[entry.flight]
        if entry.ticket.shard is not None:
            self._batchers[entry.ticket.shard].remove(number)
        self.scheduler.finish(entry.ticket)
        self._dispatch_soon()
        return entry.flight

    def _send_tuning(self, shard: Shard) -> None:
        shard.send(Tune(self.tuning.gc_freeze, self.tuning.token_budget or 0, self.tuning.max_seqs or 0))

    def _dispatch_soon(self) -> None:
        """Once a turn of the loop, so that the scheduler sees all that arrived together."""
        if not self._dispatching:
            self._dispatching = True
            asyncio.get_running_loop().call_soon(self._dispatch)

    def _dispatch(self) -> None:
        self._dispatching = False
        for ticket in self.scheduler.release(time.monotonic()):
            self._released.append((self._entries[ticket.number], ticket.strikes))
        if self._released and not self._feeder:
            self._feeder = asyncio.create_task(self._feed())

    async def _feed(self) -> None:
        """Tokenize what was released, in order and off the loop, and pass it on."""
        while self._released:
            group, blocks = [], 0.0
            while self._released and blocks < GROUP_BLOCKS:
                group.append(self._released.popleft())
                blocks += group[-1][0].ticket.blocks - group[-1][0].ticket.cached_blocks
            if texts := {entry: entry.prompt for entry, _ in group if isinstance(entry.prompt, Text)}:
                encoded = await self.tokenizer.encode_soon(list(texts.values()), once=self.tuning.tokenize_once)
                for entry, tokens in zip(texts, encoded, strict=True):
                    entry.prompt = tokens
            shards = {self._batch(entry) for entry, strikes in group if entry.ticket.strikes == strikes}
            for shard in shards:
                if shard is not None:
                    self._flush(shard)
        self._feeder = None

    def _batch(self, entry: Entry) -> int | None:
        ticket, request, outcome, tokens = (entry.ticket, entry.flight.request, entry.flight.outcome, entry.prompt)
        if ticket.shard is not None and not isinstance(tokens, Text):
            self.scheduler.sized(ticket, len(tokens))
            outcome.shard, outcome.prompt_tokens = ticket.shard, len(tokens)
            job = Job(
                ticket.number,
                tokens.tobytes(),
                request.max_tokens,
                request.ignore_eos,
                request.salt,
                request.sampling,
                entry.flight.native,
            )
            self._batchers[ticket.shard].add(ticket.number, job, time.monotonic())
        return ticket.shard

    def _flush(self, index: int) -> None:
        batcher, now = self._batchers[index], time.monotonic()
        if timer := self._timers.pop(index, None):
            timer.cancel()
        while (due := batcher.due(self.tuning)) is not None and due <= now:
            self._send_batch(index, batcher.take(self.tuning))
        if due is not None:
            self._timers[index] = asyncio.get_running_loop().call_later(due - now, self._flush, index)
        if link := self.shards[index].link:
            link.busy = bool(batcher.sent)

    def _send_batch(self, index: int, jobs: list[Job]) -> None:
        began = time.thread_time()
        batch, input_bytes = self._packers[index].pack(jobs, self.tuning.compression)
        self.count_batch(input_bytes, len(batch.data), time.thread_time() - began)
        self.shards[index].send(batch)
