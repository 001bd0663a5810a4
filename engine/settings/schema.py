"""What a preset holds."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field, structs

from flametune.engine.settings.knobs import Tuning

FORMAT = 1
MAX_REQUESTS = 10_000_000

Count = Annotated[int, Meta(ge=1, le=MAX_REQUESTS)]
Length = Annotated[int, Meta(ge=0, le=2**24)]
Positive = Annotated[float, Meta(gt=0, le=1e9)]


class Section(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    pass


class PoolSettings(Section, frozen=True):
    device: Literal["auto", "gpu", "emulated", "cpu"] = "auto"
    profile: Literal["b200", "h200", "h100"] = "b200"
    shards: Annotated[int, Meta(ge=1, le=1024)] | None = None
    model: str | None = None
    tokenizer: str | None = None
    kv_gib: Annotated[float, Meta(gt=0, le=4096)] | None = None
    max_model_len: Annotated[int, Meta(ge=16, le=2**24)] | None = None
    token_budget_limit: Annotated[int, Meta(ge=16, le=2**20)] | None = None
    max_seqs_limit: Annotated[int, Meta(ge=1, le=2**16)] | None = None
    backend: str = "local"
    hang_s: Annotated[float, Meta(ge=2, le=86_400)] = 60
    scheduler: bool | None = None
    address: str | None = None
    python: str | None = None
    urls: tuple[str, ...] = ()
    api_key_env: str = "FLAMETUNE_API_KEY"
    cold: Literal["auto", "salt", "text", "reset"] = "auto"
    vllm: dict[str, Any] = field(default_factory=dict)

    @property
    def cards(self) -> int:
        """Of each shard."""
        return int(self.vllm.get("tensor_parallel_size", 1))


class FieldPaths(Section, frozen=True, omit_defaults=True):
    """Where a file's rows keep each part of a request, as dotted paths."""

    messages: str | None = None
    prompt: str | None = None
    conversation: str | None = None
    system: str | None = None
    tools: str | None = None
    max_tokens: str | None = None
    reply: str | None = None
    timestamp: str | None = None
    session: str | None = None
    delay: str | None = None
    id: str | None = None
    cache_salt: str | None = None
    input_length: str | None = None
    hash_ids: str | None = None

    def named(self) -> dict[str, str]:
        return {name: path for name, path in structs.asdict(self).items() if path}


class WorkloadSettings(Section, frozen=True):
    documents: Count = 64
    questions: Count = 4
    turns: Annotated[int, Meta(ge=1, le=1000)] = 1
    document_tokens: Length = 16_000
    document_tokens_max: Length | None = None
    question_tokens: Length = 16
    system_tokens: Length = 0
    output_tokens: Count = 48
    output_tokens_max: Count | None = None
    lengths: Literal["log-uniform", "uniform", "normal"] = "log-uniform"
    popularity: Annotated[float, Meta(ge=0, le=10)] = 0
    shuffle: bool | None = None
    seed: Annotated[int, Meta(ge=0, le=2**63 - 1)] = 1
    file: str | None = None
    format: str | None = None
    fields: FieldPaths = field(default_factory=FieldPaths)
    ignore_fields: tuple[str, ...] = ()
    time_unit: Literal["s", "ms"] | None = None
    questions_file: str | None = None
    dates: Literal["day-first", "month-first"] | None = None
    limit: Count | None = None
    offset: Annotated[int, Meta(ge=-MAX_REQUESTS, le=10**12)] = 0
    arrival: Literal["burst", "poisson", "concurrency", "trace"] = "burst"
    rate: Positive = 10
    concurrency: Count = 16
    speed: Positive = 1


class Slo(Section, frozen=True):
    ttft_ms: Positive | None = None
    tpot_ms: Positive | None = None
    latency_ms: Positive | None = None

    def __bool__(self) -> bool:
        return any((self.ttft_ms, self.tpot_ms, self.latency_ms))


class ServeSettings(Section, frozen=True):
    max_requests: Count = 4096
    max_body_mib: Annotated[float, Meta(gt=0, le=1024)] = 32
    drain_s: Annotated[float, Meta(ge=0, le=86_400)] = 120


class Settings(Section, frozen=True):
    """Everything that one burst runs with."""

    pool: PoolSettings = field(default_factory=PoolSettings)
    workload: WorkloadSettings = field(default_factory=WorkloadSettings)
    tuning: Tuning = field(default_factory=Tuning)
    slo: Slo = field(default_factory=Slo)
    serve: ServeSettings = field(default_factory=ServeSettings)


class Step(Struct, frozen=True):
    name: str
    settings: Settings


class Preset(Struct, frozen=True, kw_only=True):
    name: str
    description: str = ""
    found_on: str = ""
    settings: Settings
    steps: tuple[Step, ...] = ()

    def play(self) -> tuple[Step, ...]:
        return self.steps or (Step(self.name, self.settings),)
