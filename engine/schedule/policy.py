"""What a pool asks of whatever orders and places its requests."""

from collections.abc import Iterator
from typing import Protocol

from flametune.engine.schedule.ticket import Ticket
from flametune.engine.schedule.tree import BLOCK_TOKENS
from flametune.engine.settings.knobs import Tuning


class Policy(Protocol):
    """Pure logic: it knows only the requests that have arrived, and times are whatever the caller's clock says."""

    @property
    def waiting(self) -> int:
        """How many requests have no shard yet."""

    def tune(self, tuning: Tuning, deadline_s: float | None) -> None:
        """`deadline_s` is how soon after its arrival a request should have its first token."""

    def shard_up(self, shard: int, kv_tokens: int, block_tokens: int = BLOCK_TOKENS) -> None:
        """The shard takes requests, and its cache holds `kv_tokens` in blocks of `block_tokens`."""

    def shard_down(self, shard: int) -> list[Ticket]:
        """Its requests wait again. Returns those that are dropped instead, because engines keep dying with them."""

    def forget(self) -> None:
        """The engines' caches were reset."""

    def add(self, ticket: Ticket) -> None:
        """A request arrived."""

    def sized(self, ticket: Ticket, tokens: int) -> None:
        """The prompt has this many tokens. Over HTTP that is known only when the request ends."""

    def started(self, ticket: Ticket, now: float) -> None:
        """The request has its first token."""

    def finish(self, ticket: Ticket, output_tokens: int = 0) -> None:
        """The request ended or was withdrawn, wherever it was."""

    def release(self, now: float) -> Iterator[Ticket]:
        """The requests to send now, each with its shard set. Ask after every event, and each second while any wait."""
