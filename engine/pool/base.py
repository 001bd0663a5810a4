"""What every back end offers: a pool that takes requests and reports on them."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import ClassVar

from flametune.engine.devices.cards import visible_cards
from flametune.engine.errors import RunError
from flametune.engine.measure.events import Listener, Planned, Reading
from flametune.engine.measure.meter import Meter, Outcome
from flametune.engine.model.tokenizer import Tokenizer
from flametune.engine.pool.plan import Plan
from flametune.engine.settings.knobs import KNOBS, Tuning, Value
from flametune.engine.settings.schema import PoolSettings, Slo
from flametune.engine.workload.request import Request


@dataclass(slots=True, eq=False)
class Flight:
    """A request on its way. `done` is called exactly once, unless the request is aborted."""

    request: Request
    outcome: Outcome
    done: Callable[["Flight"], None]
    # Under `serve`: the encoded vLLM request, and who gets its encoded output.
    native: bytes | None = None
    stream: Callable[[bytes], None] | None = None


class Pool(ABC):
    # The knobs that this back end has.
    knobs: ClassVar[frozenset[str]] = frozenset(KNOBS)
    # Whether the shards' input and collections can be observed.
    embedded: ClassVar[bool] = True
    cold = "cache reset"

    def __init__(self, plan: Plan, tokenizer: Tokenizer, meter: Meter, tell: Listener) -> None:
        self.plan, self.tokenizer, self.meter, self.tell = plan, tokenizer, meter, tell
        self.card = {"emulated": plan.settings.profile.upper(), "cpu": "CPU", "gpu": "GPU"}.get(plan.device, "server")
        self.limits: dict[str, int] = {}
        self.kv_blocks: int | None = None
        self.block_size = plan.kv_block
        self.tuning = Tuning()
        # Set once no shard is left and none will come back.
        self.failure: RunError | None = None

    @classmethod
    def count_gpus(cls, settings: PoolSettings) -> int | None:
        """How many GPUs this back end can use; None if it starts no engine."""
        return len(visible_cards()) if settings.device in ("auto", "gpu") else 0

    def describe(self) -> Planned:
        plan, kv_tokens = self.plan, self.kv_blocks and self.kv_blocks * self.block_size
        return Planned(
            plan.device, plan.emulated, plan.settings.backend, plan.name, self.card, plan.shards, self.limits, kv_tokens
        )

    def values(self) -> dict[str, Value]:
        """Each knob's value in force, or None if this back end lacks it."""
        return {name: getattr(self.tuning, name) if name in self.knobs else None for name in KNOBS}

    def suits(self, tunings: Iterable[Tuning]) -> bool:
        """Whether it can run with each of these, as it is."""
        return self.failure is None and all(
            (getattr(tuning, name) or 0) <= self.limits[KNOBS[name].limit]
            for tuning in tunings
            for name in self.knobs
            if KNOBS[name].limit
        )

    def tune(self, tuning: Tuning, slo: Slo) -> None:
        self.tuning = tuning

    @property
    def backlog(self) -> int:
        return 0

    @property
    def healthy(self) -> bool:
        return self.failure is None

    def land(self, flight: Flight, error: str | None = None) -> None:
        flight.outcome.ended, flight.outcome.error = time.monotonic(), error
        self.meter.ended(flight.outcome)
        flight.done(flight)

    @abstractmethod
    async def start(self) -> None: ...

    @abstractmethod
    async def close(self) -> None: ...

    @abstractmethod
    def submit(self, flight: Flight) -> None: ...

    @abstractmethod
    def abort(self, flight: Flight) -> None: ...

    @abstractmethod
    def readings(self) -> list[Reading]: ...

    @abstractmethod
    async def reset(self) -> None:
        """Wait until every shard is up, and make the next burst cold."""

    @abstractmethod
    async def sleep(self) -> None:
        """Give up the cards, so that another pool can take its turn."""

    @abstractmethod
    async def wake(self) -> None: ...
