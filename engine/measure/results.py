"""What measuring yields. `--json` prints these, and events carry some of them.

None always means that a figure could not be read.
"""

from typing import Literal

from msgspec import Struct, field

from flametune.engine.settings.knobs import Value

Verdict = Literal["a", "b", "unclear"]


class Spread(Struct, frozen=True):
    mean: float | None = None
    p50: float | None = None
    p90: float | None = None
    p95: float | None = None
    p99: float | None = None


class Summary(Struct, kw_only=True):
    """A burst, or a window of continuous traffic."""

    name: str
    kind: Literal["burst", "window"]
    device: str
    emulated: bool
    tuning: dict[str, Value]
    requests: int
    completed: int
    failed: int
    skipped: int
    seconds: float
    requests_per_s: float
    goodput_per_s: float | None
    output_tokens_per_s: float | None = None
    prompt_tokens: int
    cached_tokens: int | None
    output_tokens: int
    input_bytes: int
    wire_bytes: int
    compress_ms: float | None
    gc_max_ms: float | None
    gc_total_ms: float | None
    shard_gc_max_ms: list[float]
    shard_requests: list[int]
    ttft_ms: Spread
    tpot_ms: Spread
    latency_ms: Spread
    late_ms: Spread
    cold: str
    mixed: bool
    faults: int
    warnings: list[str]

    def __post_init__(self) -> None:
        # Worked out here, so that recordings of version 0.1 have it too.
        if self.output_tokens_per_s is None and self.seconds:
            self.output_tokens_per_s = round(self.output_tokens / self.seconds, 6)

    @property
    def clean(self) -> bool:
        return not (self.mixed or self.faults or self.failed)

    @property
    def reuse(self) -> float | None:
        return (
            self.cached_tokens / self.prompt_tokens if self.cached_tokens is not None and self.prompt_tokens else None
        )


class Contrast(Struct, frozen=True):
    """One figure of arm B over the same figure of arm A. The verdict names the better arm."""

    a: float | None = None
    b: float | None = None
    ratio: float | None = None
    interval: tuple[float, float] | None = None
    verdict: Verdict = "unclear"


class Pair(Struct, frozen=True):
    first: Literal["a", "b"]
    # How many times as good B was as A, by the comparison's objective.
    ratio: float | None
    a: Summary
    b: Summary


class Comparison(Struct, kw_only=True):
    a: str
    b: str
    device: str
    emulated: bool
    planned: int
    objective: str = "throughput"
    # How many times as good B is as A by the objective: above 1 is better, for a time too.
    ratio: float | None = None
    interval: tuple[float, float] | None = None
    verdict: Verdict = "unclear"
    pairs: list[Pair] = field(default_factory=list)
    figures: dict[str, Contrast] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    # How the arms' work differed, if it did. There is then no verdict.
    unequal_work: str | None = None
    # The gate that was asked for, and how many pairs reached it.
    min_ratio: float | None = None
    pairs_passed: int | None = None
    # Where arm A is best stock: the objective in one burst of each set-up that was tried.
    stock: dict[str, float | None] = field(default_factory=dict)

    @property
    def below_min_ratio(self) -> bool:
        if self.min_ratio is None:
            return False
        if self.unequal_work:
            return True
        # Where an arm's figure is zero there is no ratio, but there may be a winner.
        return self.verdict != "b" if self.ratio is None else self.ratio < self.min_ratio


class Trial(Struct, frozen=True):
    """One point of a search. A trial that ended early has no figures."""

    number: int
    tuning: dict[str, Value]
    score: float | None = None
    requests_per_s: float | None = None
    latency_ms: float | None = None
    seconds: float | None = None


class Search(Struct, kw_only=True):
    """What a search found. `tuning` is the winner if paired bursts confirmed it, and otherwise the start."""

    objective: str
    device: str
    emulated: bool
    start: dict[str, Value]
    tuning: dict[str, Value]
    improved: bool
    trials: list[Trial]
    confirmation: Comparison | None
    # How much worse the objective gets when one changed knob goes back to its start; None if that ended early.
    mattered: dict[str, float | None]


class Capacity(Struct, kw_only=True):
    """A Poisson rate that the pool sustains within the SLO, and each (rate, share met) tried."""

    device: str
    emulated: bool
    requests_per_s: float | None
    share: float
    tried: list[tuple[float, float]]
    # The rates at which the queue kept growing, whatever share had met the SLO by then.
    growing: list[float] = field(default_factory=list)
    warnings: list[str]

    def held(self, rate: float, met: float) -> bool:
        return met >= self.share and rate not in self.growing


class Inspection(Struct, kw_only=True):
    """What a workload holds. `curve` pairs GiB of KV with the share of prompt tokens reused."""

    requests: int
    skipped: int
    context: int
    prompt_tokens: int
    reusable_tokens: int
    estimated: bool
    prompt_lengths: Spread
    output_lengths: Spread
    arrival: str
    requests_per_s: float | None
    pool_kv_gib: float
    pool_reuse: float
    curve: list[tuple[float, float]]
    advice: list[str] = field(default_factory=list)
    # Of a file: its format, what each field was taken for, the other fields, and the rows that hold no request.
    format: str | None = None
    fields_taken: dict[str, str] = field(default_factory=dict)
    fields_left: list[str] = field(default_factory=list)
    rows_without_request: int = 0

    @property
    def ceiling(self) -> float:
        return self.reusable_tokens / max(self.prompt_tokens, 1)
