"""What the pool and a shard say to each other."""

from typing import Any, Literal

from msgspec import Struct, field

from flametune.engine.measure.events import Reading

Action = Literal["reset", "sleep", "wake"]


class Message(Struct, tag=True, array_like=True, gc=False):
    pass


class Job(Struct, array_like=True, omit_defaults=True, gc=False):
    number: int
    tokens: bytes
    max_tokens: int
    ignore_eos: bool = False
    salt: str | None = None
    sampling: dict[str, Any] | None = None
    # From `serve`: vLLM's own encoded SamplingParams and the further arguments of its generate call.
    native: bytes | None = None
    # Under prefix compression: the job whose first `shared` bytes go before `tokens`.
    base: int = 0
    shared: int = 0


class Launch(Message, kw_only=True):
    """Everything that an engine needs in order to start."""

    pool_id: str
    index: int
    shards: int
    cards: int
    device: str
    profile: str
    flags: list[str]
    # The limits must reach these, even if vLLM's own for the card are lower.
    at_least: dict[str, int]
    # What it will need of /dev/shm.
    shared_bytes: int
    hang_s: float


class Opened(Struct):
    """What the machine of a shard says once its process runs."""

    log: str
    advice: list[str]


class Batch(Message):
    compression: str
    data: bytes


class Abort(Message):
    number: int


class Knobs(Message):
    """The knobs that take effect inside a shard. A limit of 0 leaves vLLM's own in force."""

    gc_freeze: bool
    token_budget: int
    max_seqs: int
    hang_s: float


class Call(Message):
    action: Action


class Stage(Message):
    stage: str


class Ready(Message):
    """What a shard offers, as far as it can tell."""

    card: str | None = None
    kv_tokens: int | None = None
    block_tokens: int | None = None
    limits: dict[str, int] = field(default_factory=dict)
    # The lowest and the highest value that the engine can run a knob at.
    ranges: dict[str, tuple[int, int]] = field(default_factory=dict)


class Done(Struct, array_like=True, gc=False):
    number: int
    text: str = ""
    output_tokens: int = 0
    error: str | None = None
    # vLLM found fault with the request itself.
    rejected: bool = False


class Progress(Message):
    """`firsts` holds each starting request's number and cached tokens; `pieces`, served output."""

    firsts: list[tuple[int, int | None]] = field(default_factory=list)
    pieces: list[tuple[int, bytes]] = field(default_factory=list)
    done: list[Done] = field(default_factory=list)
    # Jobs that refer to a prefix which the shard no longer has.
    forgotten: list[int] = field(default_factory=list)
    gc_pauses_ms: list[float] = field(default_factory=list)


class Pulse(Message):
    reading: Reading


class Answer(Message):
    ok: bool


class Down(Message):
    reason: str
    bad_input: bool = False


ToShard = Launch | Batch | Abort | Knobs | Call
FromShard = Stage | Ready | Progress | Pulse | Answer | Down
