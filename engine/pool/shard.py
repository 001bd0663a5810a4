"""What a back end provides: shards, each one engine on one or more cards."""

from abc import ABC, abstractmethod
from typing import ClassVar, Protocol

from flametune.engine.devices.cards import visible_cards
from flametune.engine.measure.events import Listener, Reading
from flametune.engine.measure.meter import Meter
from flametune.engine.model.tokenizer import Tokenizer
from flametune.engine.pool.flight import Flight
from flametune.engine.pool.plan import Plan
from flametune.engine.settings.knobs import Tuning
from flametune.engine.settings.schema import PoolSettings
from flametune.engine.wire.messages import Action, Ready

# A first start downloads and compiles.
START_S = 3600


class Owner(Protocol):
    """The pool, as its shards see it."""

    plan: Plan
    tokenizer: Tokenizer
    meter: Meter
    tell: Listener
    tuning: Tuning
    # How long an engine may make no step.
    hang_s: float

    def sized(self, flight: Flight, tokens: int) -> None: ...

    def started(self, flight: Flight) -> None: ...

    def ended(self, flight: Flight, error: str | None = None) -> None: ...

    def retry(self, flight: Flight, error: str, busy_for_s: float | None = None) -> None:
        """This try failed though the shard lives. With `busy_for_s`, the shard only had no room."""


class Shard(ABC):
    """One life of an engine. When it fails, the pool closes it and makes another."""

    # How a reset makes the next burst cold.
    cold = "cache reset"
    # Where to read more when it fails.
    log = ""

    def __init__(self, index: int, owner: Owner) -> None:
        self.index, self.owner = index, owner

    @abstractmethod
    async def start(self) -> Ready: ...

    @abstractmethod
    async def run(self) -> None:
        """Work until the engine fails, and raise why."""

    @abstractmethod
    async def close(self) -> None:
        """Return once the cards are free. Nothing is reported after this."""

    @abstractmethod
    def submit(self, flight: Flight) -> None: ...

    @abstractmethod
    def abort(self, flight: Flight) -> None: ...

    @abstractmethod
    async def call(self, action: Action) -> bool:
        """False if the engine refused."""

    def tune(self) -> None:  # noqa: B027
        """The owner's knobs changed."""

    def reading(self) -> Reading:
        return Reading()


class Backend(ABC):
    """Where a pool's shards come from."""

    # Whether the shards are our own, with knobs inside them, and input and collections that can be observed.
    embedded: ClassVar[bool] = False
    # Whether `pool.scheduler` may put our scheduler over stock servers.
    may_schedule: ClassVar[bool] = False
    # Whether something else places the requests, so that the pool has one shard, however many engines there are.
    fronted: ClassVar[bool] = False
    # Whether documents may be pinned to shards. Otherwise they take turns.
    pins: ClassVar[bool] = True
    # Whether a sleeping pool still holds its places on a cluster's GPUs.
    keeps_places: ClassVar[bool] = False
    can_sleep: ClassVar[bool] = True

    def __init__(self, owner: Owner) -> None:
        self.owner = owner

    @classmethod
    def gpus_by_node(cls, settings: PoolSettings) -> list[int]:
        return [len(visible_cards()) if settings.device in ("auto", "gpu") else 0]

    @classmethod
    def plan(cls, settings: PoolSettings) -> Plan:
        """This may take seconds, so call it in a thread."""
        return Plan.for_cards(settings, cls.gpus_by_node(settings)).with_shape()

    @abstractmethod
    def shard(self, index: int) -> Shard: ...

    async def open(self) -> None:  # noqa: B027
        """Prepare what the shards share."""

    async def close(self) -> None:  # noqa: B027
        pass
