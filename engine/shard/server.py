"""Feeds jobs to the engine, and reports back what comes of them."""

import asyncio
import os
import time
from array import array
from typing import Any

from vllm import RequestOutput, SamplingParams
from vllm.exceptions import VLLMClientError
from vllm.sampling_params import RequestOutputKind
from vllm.v1.engine.async_llm import AsyncLLM

from flametune.engine.devices.cards import Card
from flametune.engine.devices.dials import Dials
from flametune.engine.devices.probe import Probe, add_cards
from flametune.engine.errors import RunError, first_line
from flametune.engine.measure.events import TICK_S, CardReading, Reading
from flametune.engine.model.shape import GIB
from flametune.engine.shard.gc_probe import GcProbe
from flametune.engine.wire import native
from flametune.engine.wire.codec import Unpacker
from flametune.engine.wire.frames import Frames, frame
from flametune.engine.wire.messages import (
    Abort,
    Answer,
    Batch,
    Call,
    Done,
    Job,
    Knobs,
    Launch,
    Progress,
    Pulse,
    ToShard,
)


def report_first_and_last(params: SamplingParams) -> None:
    """Have vLLM build an output only for the first token and the last. It skips outputs only if they are deltas."""
    params.output_kind, params.stream_interval = RequestOutputKind.DELTA, 2**30


class Server:
    def __init__(self, engine: AsyncLLM, cards: list[Card], launch: Launch, writer: asyncio.StreamWriter) -> None:
        self._engine, self._launch, self._writer = engine, launch, writer
        self._hang_s = launch.hang_s
        self._dials, self._gc, self._probe = Dials.open(), GcProbe(), Probe(os.getpid(), cards)
        self._unpacker = Unpacker()
        self._running: dict[int, asyncio.Task[None]] = {}
        self._progress: Progress | None = None
        self._resetting = False

    async def listen(self, reader: asyncio.StreamReader) -> None:
        frames: Frames[ToShard] = Frames(ToShard)
        while data := await reader.read(2**22):
            for message in frames.feed(data):
                match message:
                    case Batch():
                        jobs, forgotten = self._unpacker.unpack(message)
                        for job in jobs:
                            self._running[job.number] = asyncio.create_task(self._run(job))
                        if forgotten:
                            self._report().forgotten += forgotten
                    case Abort(number):
                        if task := self._running.pop(number, None):
                            task.cancel()
                    case Knobs():
                        self._gc.freeze(message.gc_freeze)
                        self._hang_s = message.hang_s
                        self._dials.token_budget, self._dials.max_seqs = (message.token_budget, message.max_seqs)
                    case Call(action):
                        self._writer.write(frame(Answer(await self._call(action))))

    async def watch(self) -> None:
        """Send a reading at every tick, until the engine dies or stops making steps."""
        before, read_at = Dials.from_buffer_copy(self._dials), time.monotonic()
        moved_at = read_at
        while True:
            await asyncio.sleep(TICK_S)
            dials, now = Dials.from_buffer_copy(self._dials), time.monotonic()
            if self._engine.errored:
                raise RunError("its EngineCore died")
            if dials.steps != before.steps or not (self._running or self._resetting):
                moved_at = now
            elif now - moved_at > self._hang_s:
                raise RunError(f"its EngineCore made no step for {self._hang_s:g} s (pool.hang_s)")
            self._writer.write(frame(Pulse(self._read(before, dials, now - read_at))))
            self._report()
            before, read_at = dials, now

    def _read(self, before: Dials, dials: Dials, seconds: float) -> Reading:
        reading, busy = self._probe.read(), bool(self._running)
        reading.queue, reading.running = dials.waiting * busy, dials.running * busy
        reading.kv = round(dials.kv * busy, 3)
        budget = max(dials.token_budget, before.token_budget) or dials.most_token_budget
        room = (dials.steps - before.steps) * budget
        reading.occupancy = round((dials.step_tokens - before.step_tokens) / room, 4) if room else 0.0
        if dials.emulated_bytes:
            use = min((dials.emulated_busy_s - before.emulated_busy_s) / seconds, 1.0)
            card = CardReading(gpu=round(use, 2), gpu_gib=round(dials.emulated_bytes / GIB, 1))
            add_cards(reading, [card] * self._launch.cards)
        return reading

    async def _call(self, action: str) -> bool:
        if action == "sleep":
            await self._engine.sleep(level=1)
            return True
        if action == "wake":
            return await self._engine.wake_up()
        self._unpacker, self._resetting = Unpacker(), True
        try:
            return await self._engine.reset_prefix_cache(reset_connector=True)
        finally:
            self._resetting = False

    async def _run(self, job: Job) -> None:
        done = Done(job.number)
        try:
            await self._generate(job, done)
        except Exception as error:
            if self._engine.errored:
                return  # The pool will give this job to another shard.
            cause = error.__cause__ or error
            done.error, done.rejected = (first_line(cause), isinstance(cause, VLLMClientError | ValueError | TypeError))
        if self._running.pop(job.number, None):
            self._report().done.append(done)

    async def _generate(self, job: Job, done: Done) -> None:
        prompt: Any = {"type": "token", "prompt_token_ids": array("i", job.tokens).tolist()}
        if job.salt:
            prompt["cache_salt"] = job.salt
        if job.native:
            request = native.decode_request(job.native)
            params, options = request.params, request.options
        else:
            sampling: dict[str, Any] = {"temperature": 0.0, "ignore_eos": job.ignore_eos, **(job.sampling or {})}
            params, options = SamplingParams(max_tokens=job.max_tokens, skip_clone=True, **sampling), {}
        streamed = params.output_kind == RequestOutputKind.DELTA
        if not streamed:
            report_first_and_last(params)
        whole: RequestOutput | None = None
        async for output in self._engine.generate(prompt, params, str(job.number), **options):
            if whole is None:
                whole = output
                self._report().firsts.append((job.number, output.num_cached_tokens))
            elif not streamed:
                whole.add(output, aggregate=True)
            if streamed:
                self._pass_on(job, output, done)
        if whole and not streamed:
            self._pass_on(job, whole, done)

    def _pass_on(self, job: Job, output: RequestOutput, done: Done) -> None:
        choices = sorted(output.outputs, key=lambda choice: choice.index)
        done.output_tokens += sum(len(choice.token_ids) for choice in choices)
        if job.native:
            self._report().pieces.append(
                (job.number, native.encode_piece(choices, output.prompt_logprobs, output.finished))
            )
        else:
            done.text += choices[0].text

    def _report(self) -> Progress:
        """The report that leaves at the end of this turn of the loop, with all that one step produced."""
        if self._progress is None:
            self._progress = Progress()
            asyncio.get_running_loop().call_soon(self._flush, self._progress)
        return self._progress

    def _flush(self, progress: Progress) -> None:
        self._progress, progress.gc_pauses_ms = None, self._gc.take()
        self._writer.write(frame(progress))
