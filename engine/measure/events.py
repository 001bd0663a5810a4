"""The one event stream that feeds the dashboard, headless runs and recordings.

Recordings hold these as JSON, so a field may be added with a default, but never renamed or removed.
None always means that a figure could not be read.
"""

from collections.abc import Callable
from enum import StrEnum
from typing import Any

from msgspec import Struct, field

from flametune.engine.measure.results import Capacity, Comparison, Search, Summary, Trial
from flametune.engine.settings.knobs import Value

TICK_S = 0.5


class State(StrEnum):
    """Where a shard or a run stands. Code decides by this, and the words of a stage are only shown."""

    PREPARING = "preparing"
    # Of a shard.
    READY = "ready"
    DOWN = "down"
    # Of the run.
    MEASURING = "measuring"
    SERVING = "serving"
    PAUSED = "paused"
    STOPPED = "stopped"


class CardReading(Struct, omit_defaults=True, gc=False):
    gpu: float | None = None
    gpu_gib: float | None = None
    power_w: float | None = None


class Reading(Struct, omit_defaults=True, gc=False):
    """One shard's state. Shares run from 0 to 1, and `cpu` counts cores."""

    queue: int | None = None
    running: int | None = None
    occupancy: float | None = None
    kv: float | None = None
    gpu: float | None = None
    gpu_gib: float | None = None
    power_w: float | None = None
    cpu: float | None = None
    host_gib: float | None = None
    # Each card of a shard that has several.
    cards: list[CardReading] = field(default_factory=list)


class Event(Struct, tag_field="event", kw_only=True):
    t: float = 0.0


class Loaded(Event, tag="loaded"):
    """A preset was chosen. `preset` is the whole of it, as a TOML table."""

    name: str
    preset: dict[str, Any]


class Planned(Event, tag="planned"):
    """The pool that the following events come from."""

    device: str
    emulated: bool
    backend: str
    model: str
    card: str
    shards: int
    limits: dict[str, int] = field(default_factory=dict)
    kv_tokens: int | None = None
    # Of each shard.
    cards: int = 1

    @property
    def layout(self) -> str:
        return f"{self.shards} × {self.card}" if self.cards == 1 else f"{self.shards} × {self.cards} {self.card}"

    @property
    def hardware(self) -> str:
        return self.layout + (" (EMULATED)" if self.emulated else "")


class Staged(Event, tag="staged"):
    """What a shard is doing, or the run as a whole if `shard` is None."""

    stage: str
    shard: int | None = None
    state: State = State.PREPARING


class Tuned(Event, tag="tuned"):
    tuning: dict[str, Value]


class Began(Event, tag="began"):
    name: str
    requests: int
    # The share of prompt tokens that an unlimited cache would reuse.
    ceiling: float | None = None


class Tick(Event, tag="tick", omit_defaults=True):
    """What happened since the previous tick."""

    seconds: float
    started: int = 0
    finished: int = 0
    prompt_tokens: int = 0
    cached_tokens: int = 0
    input_bytes: int = 0
    wire_bytes: int = 0
    gc_max_ms: float = 0.0
    backlog: int = 0
    shards: list[Reading] = field(default_factory=list)


class Measured(Event, tag="measured"):
    summary: Summary


class Compared(Event, tag="compared"):
    """A comparison so far; it is whole when it has the pairs that it planned."""

    comparison: Comparison


class Tried(Event, tag="tried"):
    trial: Trial
    objective: str


class Concluded(Event, tag="concluded"):
    search: Search | None = None
    capacity: Capacity | None = None


class Noted(Event, tag="noted"):
    """Something to tell the user. `detail` may quote a server, so recordings leave it out."""

    text: str
    problem: bool = False
    detail: str = ""
    # A file that the user asked for, and that could not be written whole.
    lost_file: str = ""


class Stopped(Event, tag="stopped"):
    """The run cannot go on."""

    text: str
    status: int


AnyEvent = Loaded | Planned | Staged | Tuned | Began | Tick | Measured | Compared | Tried | Concluded | Noted | Stopped
Listener = Callable[[AnyEvent], None]
