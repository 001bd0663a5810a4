"""Folds what happens to requests into ticks, and into summaries of bursts and windows."""

from array import array
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flametune.engine import clock
from flametune.engine.measure.events import Reading, Tick
from flametune.engine.measure.results import Spread, Summary
from flametune.engine.measure.work import idle_shard
from flametune.engine.settings.schema import Slo

# The generator is behind if more than one request in a hundred leaves this late.
LATE_MS = 5


@dataclass(slots=True)
class Outcome:
    """What became of one request. Times are on the loop's clock, and start when it was due."""

    due: float
    first: float | None = None
    ended: float = 0.0
    shard: int = 0
    prompt_tokens: int = 0
    cached_tokens: int | None = None
    output_tokens: int = 0
    text: str = ""
    error: str | None = None
    # The request itself was at fault, not the engine.
    rejected: bool = False

    @property
    def ttft_ms(self) -> float:
        return ((self.first or self.ended) - self.due) * 1000

    @property
    def latency_ms(self) -> float:
        return (self.ended - self.due) * 1000

    @property
    def tpot_ms(self) -> float | None:
        return (self.latency_ms - self.ttft_ms) / (self.output_tokens - 1) if self.output_tokens > 1 else None


def meets(outcome: Outcome, slo: Slo) -> bool:
    limits = ((outcome.ttft_ms, slo.ttft_ms), (outcome.tpot_ms or 0, slo.tpot_ms), (outcome.latency_ms, slo.latency_ms))
    return not outcome.error and all(value <= limit for value, limit in limits if limit)


class Tally:
    """Everything measured over one burst or window."""

    def __init__(self, shards: int, slo: Slo, began: float) -> None:
        self.began = self.last = began
        self.slo = slo
        self.mixed = False
        self.failed = self.faults = self.good = 0
        self.prompt_tokens = self.output_tokens = self.input_bytes = self.wire_bytes = 0
        self.cached_tokens: int | None = 0
        self.compress_s = self.gc_total_ms = 0.0
        self.gc_max_ms, self.shard_requests = [0.0] * shards, [0] * shards
        self.shard_tokens = [0] * shards
        self.ttft, self.tpot, self.latency, self.late = (array("d") for _ in range(4))
        self.error = ""

    @property
    def finished(self) -> int:
        return len(self.latency) + self.failed

    def add(self, outcome: Outcome) -> None:
        self.last = outcome.ended
        if outcome.error:
            self.failed += 1
            self.error = self.error or outcome.error
            return
        self.ttft.append(outcome.ttft_ms)
        self.latency.append(outcome.latency_ms)
        if (tpot_ms := outcome.tpot_ms) is not None:
            self.tpot.append(tpot_ms)
        self.good += meets(outcome, self.slo)
        self.shard_requests[outcome.shard] += 1
        self.shard_tokens[outcome.shard] += outcome.prompt_tokens - (outcome.cached_tokens or 0) + outcome.output_tokens
        self.prompt_tokens += outcome.prompt_tokens
        self.output_tokens += outcome.output_tokens
        if self.cached_tokens is not None:
            self.cached_tokens = None if outcome.cached_tokens is None else self.cached_tokens + outcome.cached_tokens

    def summary(self, *, seconds: float, skipped: int, embedded: bool, **labels: Any) -> Summary:
        completed, late = len(self.latency), spread(self.late)
        seconds = max(seconds, 1e-9)
        return Summary(
            **labels,
            requests=self.finished + skipped,
            completed=completed,
            failed=self.failed,
            skipped=skipped,
            seconds=round(seconds, 6),
            requests_per_s=round(completed / seconds, 6),
            goodput_per_s=round(self.good / seconds, 6) if self.slo else None,
            prompt_tokens=self.prompt_tokens,
            cached_tokens=self.cached_tokens,
            output_tokens=self.output_tokens,
            input_bytes=self.input_bytes,
            wire_bytes=self.wire_bytes,
            compress_ms=round(self.compress_s * 1000, 3) if embedded else None,
            gc_max_ms=round(max(self.gc_max_ms), 3) if embedded else None,
            gc_total_ms=round(self.gc_total_ms, 3) if embedded else None,
            shard_gc_max_ms=[round(pause, 3) for pause in self.gc_max_ms] if embedded else [],
            shard_requests=self.shard_requests,
            ttft_ms=spread(self.ttft),
            tpot_ms=spread(self.tpot),
            latency_ms=spread(self.latency),
            late_ms=late,
            mixed=self.mixed,
            faults=self.faults,
            warnings=list(self._warnings(skipped, late)),
        )

    def _warnings(self, skipped: int, late: Spread) -> Iterator[str]:
        total = self.finished + skipped
        if skipped:
            yield f"{skipped:,} of {total:,} requests were SKIPPED: empty, or too long for pool.max_model_len."
        if self.failed:
            yield f"{self.failed:,} of {total:,} requests FAILED."
        if self.faults:
            yield "A shard failed during these requests, so the figures say little about the settings."
        if late.p99 and late.p99 > LATE_MS:
            yield (
                f"The load generator fell behind: 1% of requests left {late.p99:.0f} ms late or more, "
                "which counts in their latency."
            )
        if (idle := idle_shard(self.shard_requests, self.shard_tokens)) is not None:
            yield (
                f"The load was lopsided: shard {idle} got {self.shard_requests[idle]:,} of {len(self.latency):,} "
                "requests, so the figures are not those of the whole pool."
            )


def spread(values: Sequence[float] | NDArray[Any]) -> Spread:
    if not len(values):
        return Spread()
    return Spread(*(round(float(value), 3) for value in (np.mean(values), *np.percentile(values, (50, 90, 95, 99)))))


class Meter:
    """The pool reports here; whatever tallies are open count it."""

    def __init__(self) -> None:
        self.tallies: list[Tally] = []
        self._tick, self._ticked = Tick(0), clock.now()

    @contextmanager
    def tally(self, shards: int, slo: Slo) -> Iterator[Tally]:
        self.tallies.append(tally := Tally(shards, slo, clock.now()))
        try:
            yield tally
        finally:
            self.tallies.remove(tally)

    def tick(self, backlog: int, readings: list[Reading]) -> Tick:
        tick, now = self._tick, clock.now()
        tick.seconds, tick.backlog, tick.shards = round(now - self._ticked, 4), backlog, readings
        self._tick, self._ticked = Tick(0), now
        return tick

    def left(self, late_s: float) -> None:
        for tally in self.tallies:
            tally.late.append(late_s * 1000)

    def sent(self, input_bytes: int, wire_bytes: int, cpu_s: float | None) -> None:
        self._tick.input_bytes += input_bytes
        self._tick.wire_bytes += wire_bytes
        for tally in self.tallies:
            tally.input_bytes += input_bytes
            tally.wire_bytes += wire_bytes
            tally.compress_s += cpu_s or 0

    def started(self) -> None:
        self._tick.started += 1

    def prefilled(self, outcome: Outcome) -> None:
        if outcome.cached_tokens is not None:
            self._tick.prompt_tokens += outcome.prompt_tokens
            self._tick.cached_tokens += outcome.cached_tokens

    def ended(self, outcome: Outcome) -> None:
        self._tick.finished += 1
        for tally in self.tallies:
            tally.add(outcome)

    def paused(self, shard: int, pauses_ms: list[float]) -> None:
        if pauses_ms:
            longest = max(pauses_ms)
            self._tick.gc_max_ms = round(max(self._tick.gc_max_ms, longest), 3)
            for tally in self.tallies:
                tally.gc_max_ms[shard] = max(tally.gc_max_ms[shard], longest)
                tally.gc_total_ms += sum(pauses_ms)

    def fault(self) -> None:
        for tally in self.tallies:
            tally.faults += 1

    def mix(self) -> None:
        for tally in self.tallies:
            tally.mixed = True
