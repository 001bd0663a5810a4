"""The live knobs, each declared once; the schema, `--set`, the panel and the tuner derive from this."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal, cast, get_args, get_origin

import msgspec

Value = bool | int | float | str | None


def knob(key: str, label: str, help: str, stops: tuple[float, ...] = (), *, off: Value, **more: Any) -> msgspec.Meta:
    """Declare a knob.

    `key` toggles it in the dashboard, between `off` and its default. A number moves along `stops`,
    within `ge` and `le`, and never above the pool's `limit`.
    """
    bounds = {name: more.pop(name) for name in ("ge", "le") if name in more}
    return msgspec.Meta(extra={"key": key, "label": label, "help": help, "stops": stops, "off": off, **more}, **bounds)


# fmt: off
class Tuning(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    affinity: Annotated[bool, knob(
        "1", "Affinity", "Sends a request to the shard that holds its prefix. Off: round robin.", off=False,
    )] = True
    async_admission: Annotated[bool, knob(
        "2", "Async admit", "Requests enter the engine as they come. Off: one batch at a time.", off=False,
    )] = True
    batch_limit: Annotated[int, knob(
        "3", "Batch limit", "The most requests that cross to a shard in one batch.",
        (1, 4, 16, 64, 256, 1024), off=1, ge=1, le=4096,
    )] = 64
    compression: Annotated[Literal["none", "zlib", "prefix"], knob(
        "4", "Compression", "zlib packs each batch; prefix also omits what the shard already has.", off="none",
    )] = "prefix"
    gc_freeze: Annotated[bool, knob(
        "5", "Heap freeze", "Hides the shard's start-up heap from Python's garbage collector.", off=False,
    )] = True
    order: Annotated[Literal["arrival", "cache"], knob(
        "6", "Order", "cache holds the backlog and sends the least uncached work first.", off="arrival",
    )] = "cache"
    placement: Annotated[Literal["sticky", "cost"], knob(
        "7", "Placement", "cost weighs a cached prefix against load; sticky always follows it.", off="sticky",
    )] = "cost"
    tokenize_once: Annotated[bool, knob(
        "8", "Tokenize once", "Reuses the token ids of text that earlier prompts shared.", off=False,
    )] = True
    token_budget: Annotated[int, knob(
        "9", "Token budget", "vLLM's tokens per step: more for throughput, fewer for even output.",
        tuple(2**n for n in range(8, 21)), off=2048, ge=16, le=2**20, limit="token_budget_limit",
    )] | None = None
    max_seqs: Annotated[int, knob(
        "0", "Max seqs", "The most requests that vLLM runs at once on a shard.",
        tuple(2**n for n in range(2, 17)), off=16, ge=1, le=2**16, limit="max_seqs_limit",
    )] | None = None
    batch_window_ms: Annotated[float, knob(
        "-", "Batch window", "How long a batch waits to fill before it is sent.",
        (0, 1, 2, 5, 20), off=2, ge=0, le=10_000, unit="ms",
    )] = 0
    max_wait_s: Annotated[float, knob(
        "=", "Max wait", "Under order cache, requests this old get half of all time, oldest first.",
        (1, 5, 10, 30, 120), off=1, ge=0, le=86_400, unit="s",
    )] = 10
    deadlines: Annotated[bool, knob(
        "d", "Deadlines", "Under order cache, favours requests that can still meet the SLO.", off=False,
    )] = True
# fmt: on


@dataclass(frozen=True)
class Knob:
    name: str
    key: str
    label: str
    help: str
    stops: tuple[Any, ...]
    off: Value
    default: Value
    limit: str = ""
    unit: str = ""

    @property
    def numeric(self) -> bool:
        return not isinstance(self.stops[0], bool | str)

    def reach(self, limits: dict[str, int]) -> tuple[Any, ...]:
        """The stops that a pool with these limits allows."""
        if top := limits.get(self.limit):
            return (*(stop for stop in self.stops if stop < top), top)
        return self.stops

    def toggled(self, value: Value, limits: dict[str, int]) -> Value:
        if not self.numeric:
            return self.moved(value, 1, limits)
        if top := limits.get(self.limit):
            return min(int(self.off or 1), max(top // 2, self.stops[0]), top) if value == top else top
        return self.off if value == self.default else self.default

    def moved(self, value: Any, direction: int, limits: dict[str, int]) -> Value:
        """The next stop above or below `value`."""
        stops = self.reach(limits)
        if self.numeric:
            return cast(Value, next((stop for stop in stops[::direction] if (stop - value) * direction > 0), value))
        return cast(Value, stops[(stops.index(value) + direction) % len(stops)])

    def show(self, value: Value) -> str:
        if value is None:
            return "n/a"
        if isinstance(value, bool):
            return "on" if value else "off"
        return value if isinstance(value, str) else f"{value:.10g} {self.unit}".rstrip()


def _describe(field: msgspec.structs.FieldInfo) -> Knob:
    declared = field.type if get_origin(field.type) is Annotated else get_args(field.type)[0]
    kind, meta = get_args(declared)
    stops = meta.extra["stops"] or get_args(kind) or (False, True)
    return Knob(name=field.name, default=field.default, **{**meta.extra, "stops": stops})


KNOBS = {field.name: _describe(field) for field in msgspec.structs.fields(Tuning)}


def changes(before: dict[str, Value], after: dict[str, Value]) -> str:
    """What differs between two sets of knob values, in words."""
    return ", ".join(
        f"{knob.label.lower()} {knob.show(after.get(name))}"
        for name, knob in KNOBS.items()
        if before.get(name) != after.get(name)
    )
