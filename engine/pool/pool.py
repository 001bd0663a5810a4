"""The pool: it takes requests, asks its policy where each goes and when, and tries again what fails."""

import asyncio
import itertools
from collections.abc import Iterable

from flametune.engine import clock
from flametune.engine.errors import RunError, first_line
from flametune.engine.measure.events import Listener, Planned, Reading
from flametune.engine.measure.meter import Meter
from flametune.engine.model.tokenizer import Tokenizer
from flametune.engine.pool.backends import backend
from flametune.engine.pool.flight import Flight
from flametune.engine.pool.knobs import Knobs, schedules
from flametune.engine.pool.plan import Plan
from flametune.engine.pool.shard import START_S, Shard
from flametune.engine.pool.supervisor import Supervisor
from flametune.engine.pool.tickets import cost_of, make_ticket
from flametune.engine.schedule.pinning import Pinning
from flametune.engine.schedule.policy import Policy
from flametune.engine.schedule.scheduler import Scheduler
from flametune.engine.schedule.ticket import Ticket
from flametune.engine.settings.knobs import Tuning, Value
from flametune.engine.settings.schema import Slo
from flametune.engine.wire.messages import Action, Ready

TRIES = 4
FIRST_RETRY_S = 0.25
LONGEST_RETRY_S = 4
RESET_TRIES = 50
REMINDER_S = 1
# For a server that does not tell the size of its cache.
ASSUMED_KV_TOKENS = 1_000_000


class Pool:
    def __init__(self, plan: Plan, tokenizer: Tokenizer, meter: Meter, tell: Listener) -> None:
        self.plan, self.tokenizer, self.meter, self.tell = plan, tokenizer, meter, tell
        self.backend = backend(plan.settings.backend)(self)
        self.size = 1 if self.backend.fronted else plan.shards
        self.policy: Policy = (
            Scheduler(self.size, cost_of(plan.shape)) if schedules(plan.settings) else Pinning(self.size)
        )
        self.knobs, self.tuning = Knobs(plan.settings), Tuning()
        self.hang_s = plan.settings.hang_s
        # Set once no shard is left and none will come back.
        self.failure: RunError | None = None
        self._supervisors: list[Supervisor] = []
        self._offer = Ready()
        self._flights: dict[Ticket, Flight] = {}
        self._delayed: dict[Flight, asyncio.TimerHandle] = {}
        self._numbers = itertools.count(1)
        self._dispatching = False
        self._reminder: asyncio.TimerHandle | None = None

    @property
    def shards(self) -> list[Shard]:
        """Those that are up."""
        return [supervisor.shard for supervisor in self._supervisors if supervisor.shard]

    @property
    def backlog(self) -> int:
        return self.policy.waiting + len(self._delayed)

    @property
    def cold(self) -> str:
        return " or ".join(dict.fromkeys(shard.cold for shard in self.shards)) or Shard.cold

    def describe(self) -> Planned:
        plan = self.plan
        return Planned(
            device=plan.device,
            emulated=plan.emulated,
            backend=plan.settings.backend,
            model=plan.name,
            card=self._offer.card or plan.card,
            shards=plan.shards,
            cards=plan.cards,
            limits=self.knobs.limits,
            kv_tokens=self._offer.kv_tokens,
        )

    def readings(self) -> list[Reading]:
        return [one.shard.reading() if one.shard else Reading() for one in self._supervisors]

    def values(self) -> dict[str, Value]:
        return self.knobs.shown(self.tuning)

    def suits(self, tunings: Iterable[Tuning]) -> bool:
        """Whether it can run with each of these, as it is."""
        return self.failure is None and self.knobs.reach(tunings)

    def tune(self, tuning: Tuning, slo: Slo, *, patient: bool = False) -> None:
        """While the pool is `patient`, an engine that makes no step is taken to be building kernels."""
        self.tuning = self.knobs.in_force(tuning)
        self.hang_s = START_S if patient else self.plan.settings.hang_s
        deadline_ms = slo.ttft_ms or slo.latency_ms
        self.policy.tune(self.tuning, deadline_ms and deadline_ms / 1000)
        for shard in self.shards:
            shard.tune()
        self._dispatch_soon()

    async def start(self) -> None:
        await self.backend.open()
        self._supervisors = [Supervisor(index, self.backend.shard, self) for index in range(self.size)]
        for supervisor in self._supervisors:
            supervisor.task.add_done_callback(self._notice_crash)
        for settled in asyncio.as_completed([supervisor.settled.wait() for supervisor in self._supervisors]):
            await settled
            self._raise_failure()

    async def close(self) -> None:
        self._fail(RunError("The pool was closed."))
        await asyncio.gather(*(supervisor.close() for supervisor in self._supervisors))
        await self.backend.close()

    async def reset(self) -> None:
        """Wait until every shard is up, and make the next burst cold."""
        # Aborted requests hold their blocks for another step or two, and vLLM refuses until then.
        for _ in range(RESET_TRIES):
            if await self._call("reset"):
                self.policy.forget()
                self.tokenizer.forget()
                return
            await asyncio.sleep(0.1)
        raise RunError("vLLM refused to reset its prefix cache, so the burst would not start cold.")

    async def sleep(self) -> None:
        """Give up the cards, so that another pool can take its turn."""
        if not await self._call("sleep"):
            raise RunError("A shard failed while it gave up its cards.")

    async def wake(self) -> None:
        if not await self._call("wake"):
            raise RunError("A shard failed while it took back its cards.")

    def submit(self, flight: Flight, avoid: int | None = None) -> None:
        self._delayed.pop(flight, None)
        flight.ticket = make_ticket(next(self._numbers), flight.request, flight.outcome.due, avoid)
        self._flights[flight.ticket] = flight
        self.policy.add(flight.ticket)
        self._dispatch_soon()

    def abort(self, flight: Flight) -> None:
        if timer := self._delayed.pop(flight, None):
            timer.cancel()
        elif flight.ticket in self._flights:
            if flight.ticket.shard is not None and (shard := self._supervisors[flight.ticket.shard].shard):
                shard.abort(flight)
            self._withdraw(flight)

    # What shards and their supervisors report.

    def shard_up(self, shard: Shard, ready: Ready) -> None:
        self.knobs.learn(ready)
        sizes = [size for size in (self._offer.kv_tokens, ready.kv_tokens) if size]
        self._offer = Ready(card=ready.card, kv_tokens=min(sizes, default=None))
        shard.tune()
        self.policy.shard_up(
            shard.index, ready.kv_tokens or ASSUMED_KV_TOKENS, ready.block_tokens or self.plan.kv_block
        )
        self._dispatch_soon()

    def shard_down(self, index: int) -> None:
        self.meter.fault()
        inside = [flight for ticket, flight in self._flights.items() if ticket.shard == index]
        given_up = set(self.policy.shard_down(index))
        for flight in inside:
            flight.outcome.first = None
            if flight.ticket in given_up:
                del self._flights[flight.ticket]
                self._land(flight, "Engines kept dying with this request inside.")
            elif flight.streamed:
                self.ended(flight, "The shard failed after part of the output was sent.")
        if all(supervisor.failure for supervisor in self._supervisors):
            self._fail(self._supervisors[index].failure)
        self._dispatch_soon()

    def sized(self, flight: Flight, tokens: int) -> None:
        flight.outcome.prompt_tokens = tokens
        self.policy.sized(flight.ticket, tokens)

    def started(self, flight: Flight) -> None:
        flight.outcome.first = clock.now()
        self.policy.started(flight.ticket, flight.outcome.first)
        self.meter.started()
        self._dispatch_soon()

    def ended(self, flight: Flight, error: str | None = None) -> None:
        self._withdraw(flight)
        self._land(flight, error)

    def retry(self, flight: Flight, error: str, busy_for_s: float | None = None) -> None:
        """A busy shard is tried for as long as a silent one is waited for."""
        self.meter.fault()
        flight.failed_tries += 1
        waited_s = clock.now() - flight.outcome.due
        if flight.failed_tries >= TRIES and (busy_for_s is None or waited_s > self.plan.settings.hang_s):
            self.ended(flight, error)
            return
        failed_on, flight.outcome.first = flight.ticket.shard, None
        self._withdraw(flight)
        back_off = min(FIRST_RETRY_S * 2 ** (flight.failed_tries - 1), LONGEST_RETRY_S)
        wait_s = max(back_off, min(busy_for_s or 0, self.plan.settings.hang_s))
        self._delayed[flight] = asyncio.get_running_loop().call_later(wait_s, self.submit, flight, failed_on)

    def _withdraw(self, flight: Flight) -> None:
        del self._flights[flight.ticket]
        self.policy.finish(flight.ticket, flight.outcome.output_tokens)
        self._dispatch_soon()

    def _land(self, flight: Flight, error: str | None) -> None:
        flight.outcome.ended, flight.outcome.error = clock.now(), error
        self.meter.ended(flight.outcome)
        flight.done(flight)

    def _dispatch_soon(self) -> None:
        """Once a turn of the loop, so that the policy sees all that arrived together."""
        if not self._dispatching:
            self._dispatching = True
            asyncio.get_running_loop().call_soon(self._dispatch)

    def _dispatch(self) -> None:
        self._dispatching = False
        if self.failure:
            self._fail(self.failure)
            return
        try:
            for ticket in self.policy.release(clock.now()):
                flight = self._flights[ticket]
                assert ticket.shard is not None
                shard = self._supervisors[ticket.shard].shard
                assert shard, "a policy releases only to shards that are up"
                flight.outcome.shard = shard.index
                shard.submit(flight)
        except Exception as error:  # The loop would only log it, and every caller would wait for good.
            self._fail(RunError(f"Internal error: {first_line(error)}."))
            raise
        if self.policy.waiting and not self._reminder:
            self._reminder = asyncio.get_running_loop().call_later(REMINDER_S, self._remind)

    def _remind(self) -> None:
        """Time alone can make a waiting request due."""
        self._reminder = None
        self._dispatch_soon()

    async def _call(self, action: Action) -> bool:
        answers = await asyncio.gather(*(supervisor.call(action) for supervisor in self._supervisors))
        self._raise_failure()
        return all(answers)

    def _raise_failure(self) -> None:
        for failure in (*(supervisor.failure for supervisor in self._supervisors), self.failure):
            if failure:
                raise failure

    def _notice_crash(self, task: asyncio.Task[None]) -> None:
        if not task.cancelled() and (error := task.exception()):
            self._fail(RunError(f"Internal error: {first_line(error)}."))
            for supervisor in self._supervisors:
                supervisor.settled.set()

    def _fail(self, failure: RunError | None) -> None:
        self.failure = failure
        for flight in [*self._flights.values(), *self._delayed]:
            if flight.ticket in self._flights or flight in self._delayed:
                self.abort(flight)
                self._land(flight, str(failure))
