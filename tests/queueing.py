"""A pool that is only a queue, on a loop whose time jumps, so that hours of traffic take a moment."""

import asyncio
import json
import selectors
from types import SimpleNamespace

from flametune.engine import api, clock
from flametune.engine.experiment.rig import Rig
from flametune.engine.measure.events import Planned
from flametune.engine.settings.knobs import KNOBS, Tuning


class JumpingLoop(asyncio.SelectorEventLoop):
    def __init__(self):
        loop, self._now = self, 1.0

        class Selector(selectors.DefaultSelector):
            def select(self, timeout=None):
                assert timeout is not None, "every task waits for another"
                loop._now += timeout
                return []

        super().__init__(Selector())

    def time(self):
        return self._now

    def run_in_executor(self, executor, function, *arguments):
        done = self.create_future()
        done.set_result(function(*arguments))
        return done


class QueuePool:
    """Prompts take `prefill_s(knobs)` each, in turn. Then each token takes `step_s(requests decoding)`."""

    backend = SimpleNamespace(embedded=False)
    cold = "cache reset"
    failure = None
    backlog = 0

    def __init__(self, prefill_s, step_s=lambda running: 0.001, outputs=lambda knobs, asked: asked, shards=1):
        self._prefill_s, self._step_s, self._outputs = prefill_s, step_s, outputs
        self.plan = SimpleNamespace(
            device="emulated",
            emulated=True,
            shards=shards,
            context=4096,
            tokenizer="",
            kv_block=16,
            model="",
            warnings=[],
            vocabulary=50_000,
            settings=SimpleNamespace(vllm={}),
        )
        self.limits = {"token_budget_limit": 8192, "max_seqs_limit": 256}
        self.size, self.knobs = shards, SimpleNamespace(names=frozenset(KNOBS), limits=self.limits)
        self.kv_tokens = lambda: 100_000
        self.bursts = []
        self._timers = {}
        self.tune(Tuning(), None)

    def describe(self):
        return Planned("emulated", True, "local", "queue", "B200", self.plan.shards, self.limits, self.kv_tokens())

    def tune(self, tuning, slo):
        self._values = {name: self._value(tuning, knob) for name, knob in KNOBS.items()}

    def _value(self, tuning, knob):
        return getattr(tuning, knob.name) or self.limits[knob.limit] if knob.limit else getattr(tuning, knob.name)

    def values(self):
        return dict(self._values)

    def readings(self):
        return []

    async def reset(self):
        self.bursts.append([])
        self._free_at, self._decoding = 0, 0

    def submit(self, flight):
        self.bursts[-1].append(flight)
        self._free_at = max(self._free_at, clock.now()) + self._prefill_s(self._values)
        self._timers[flight] = asyncio.get_running_loop().call_at(self._free_at, self._decode, flight)

    def abort(self, flight):
        self._timers.pop(flight).cancel()

    def _decode(self, flight):
        outcome, self._decoding = flight.outcome, self._decoding + 1
        outcome.first, outcome.prompt_tokens = clock.now(), flight.request.tokens
        outcome.output_tokens = self._outputs(self._values, flight.request.max_tokens)
        seconds = (outcome.output_tokens - 1) * self._step_s(self._decoding)
        self._timers[flight] = asyncio.get_running_loop().call_later(seconds, self._land, flight)

    def _land(self, flight):
        del self._timers[flight]
        self._decoding -= 1
        flight.outcome.ended = clock.now()
        self.meter.ended(flight.outcome)
        flight.done(flight)


def prompts(folder, count, output_tokens=8, **changes):
    """Settings for a file of `count` prompts that share nothing."""
    rows = (json.dumps({"prompt": [number, 1, 2], "max_tokens": output_tokens}) for number in range(count))
    (file := folder / f"prompts-{count}.jsonl").write_text("\n".join(rows))
    return api.load_preset("reuse", {"file": str(file), **changes}).settings


def on(pool, experiment, listener=None):
    """The result of `experiment(rig)`, where every setting runs on `pool`."""

    async def plan(_):
        return pool.plan

    async def use(_):
        return pool

    async def warm(*_):
        pass

    async def run():
        async with Rig(listener=listener) as rig:
            rig.pools.plan, rig.pools.use, rig.pools.current, rig.warm_up.ensure = plan, use, pool, warm
            pool.meter = rig.meter
            rig.tell(pool.describe())
            return await experiment(rig)

    loop = JumpingLoop()
    try:
        return loop.run_until_complete(run())
    finally:
        loop.close()
