"""A request on its way through a pool."""

from collections.abc import Callable
from dataclasses import dataclass, field

from flametune.engine.measure.meter import Outcome
from flametune.engine.schedule.ticket import Ticket
from flametune.engine.workload.request import Request


@dataclass(slots=True, eq=False)
class Flight:
    """`done` is called exactly once, unless the request is aborted."""

    request: Request
    outcome: Outcome
    done: Callable[["Flight"], None]
    # Under `serve`: the encoded vLLM request, and who gets its encoded output.
    native: bytes | None = None
    stream: Callable[[bytes], None] | None = None

    # What the policy knows it by. Each try has its own.
    ticket: Ticket = field(init=False, repr=False)
    # Once output has left, it cannot be tried again.
    streamed: bool = field(default=False, init=False)
    failed_tries: int = field(default=0, init=False)
