"""Plays requests through a policy and simulated engines. It repeats to the digit, and leaves out all host costs."""

import heapq
import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from flametune.engine.model.tokenizer import Tokens
from flametune.engine.schedule.batching import Batcher
from flametune.engine.schedule.cost import FLOPS_PER_BYTE, Cost
from flametune.engine.schedule.policy import Policy
from flametune.engine.schedule.scheduler import Scheduler
from flametune.engine.schedule.ticket import Ticket
from flametune.engine.schedule.tree import BLOCK_BYTES, block_keys
from flametune.engine.settings.knobs import Tuning
from simulated_engine import KV_BYTES_PER_TOKEN, SHAPE, Engine


@dataclass(eq=False)
class Call:
    """One request of a workload."""

    tokens: Tokens
    max_tokens: int
    due: float = 0.0
    # What the policy hashes, if the prompt is text and not these ids.
    text: bytes | None = None
    # Where it stops early.
    stops_after: int | None = None
    document: int | None = None
    # A client sends this one as soon as the call has ended.
    then: "Call | None" = None
    keys: Sequence[int] = field(init=False)
    blocks: float = field(init=False)

    def __post_init__(self) -> None:
        data = self.text or self.tokens.tobytes()
        self.keys, self.blocks = block_keys(data), len(data) / BLOCK_BYTES

    @property
    def output_tokens(self) -> int:
        return self.stops_after or self.max_tokens


@dataclass
class Timing:
    call: Call
    ticket: Ticket
    released: float = math.inf
    first: float = math.inf
    ended: float = math.inf
    cached_tokens: int = 0


def new_scheduler(shards: int) -> Scheduler:
    read = KV_BYTES_PER_TOKEN * FLOPS_PER_BYTE / SHAPE.token_flops
    return Scheduler(shards, Cost(SHAPE.attention_flops / SHAPE.token_flops, read))


class Simulation:
    def __init__(
        self, policy: Policy, shards: int, kv_tokens: int, tuning: Tuning, deadline_s: float | None = None
    ) -> None:
        self.engines = [Engine(kv_tokens, tuning) for _ in range(shards)]
        self.timings: list[Timing] = []
        self.now = 0.0
        self._policy, self._tuning = policy, tuning
        self._batchers: list[Batcher[Timing]] = [Batcher() for _ in range(shards)]
        self._arrivals: list[tuple[float, int, Call]] = []
        self._tiebreak = itertools.count()
        self._unsent: Iterable[Call] = ()
        policy.tune(tuning, deadline_s)
        for shard in range(shards):
            policy.shard_up(shard, kv_tokens)

    def run(self, calls: Iterable[Call], clients: int | None = None, until: float = math.inf) -> list[Timing]:
        """With `clients`, that many take the calls in turn; without, each call comes when it is due."""
        self._unsent = iter(calls)
        for call in itertools.islice(self._unsent, clients):
            self._expect(call, call.due)
        while (moment := self._next_moment()) < until:
            self.now = max(self.now, moment)
            for shard, engine in enumerate(self.engines):
                if engine.next_output <= self.now:
                    self._collect(shard)
            while self._arrivals and self._arrivals[0][0] <= self.now:
                self._arrive(heapq.heappop(self._arrivals)[2])
            # An engine plans its next step before the pool can answer its last output.
            for engine in self.engines:
                engine.plan(self.now)
            self._dispatch()
        return self.timings

    def _next_moment(self) -> float:
        moments = [engine.next_output for engine in self.engines]
        moments += [due for batcher in self._batchers if (due := batcher.due(self._tuning)) is not None]
        return min(*moments, self._arrivals[0][0] if self._arrivals else math.inf)

    def _expect(self, call: Call, due: float) -> None:
        heapq.heappush(self._arrivals, (due, next(self._tiebreak), call))

    def _arrive(self, call: Call) -> None:
        number = len(self.timings)
        ticket = Ticket(number, call.keys, call.blocks, call.max_tokens, self.now, call.document, len(call.tokens))
        self.timings.append(Timing(call, ticket))
        self._policy.add(ticket)

    def _dispatch(self) -> None:
        for ticket in self._policy.release(self.now):
            timing = self.timings[ticket.number]
            timing.released = self.now
            self._policy.sized(ticket, len(timing.call.tokens))
            self._batchers[ticket.shard].add(ticket.number, timing, ticket.arrived)
        for engine, batcher in zip(self.engines, self._batchers, strict=True):
            while (due := batcher.due(self._tuning)) is not None and due <= self.now:
                for timing in batcher.take(self._tuning):
                    engine.add(timing.ticket.number, timing.call.tokens, timing.call.output_tokens)
            engine.plan(self.now)

    def _collect(self, shard: int) -> None:
        for output in self.engines[shard].collect():
            timing = self.timings[int(output.request_id)]
            if timing.first == math.inf:
                timing.first, timing.cached_tokens = self.now, output.prefill_stats.num_cached_tokens
                self._policy.started(timing.ticket, self.now)
            if output.finished:
                timing.ended = self.now
                self._batchers[shard].remove(timing.ticket.number)
                self._policy.finish(timing.ticket, timing.call.output_tokens)
                if following := timing.call.then or next(self._unsent, None):
                    self._expect(following, self.now)
