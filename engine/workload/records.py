"""A row of a user's file, where it stands, and what can be wrong with it."""

import functools
import re
from typing import Any

from msgspec import Struct

Record = dict[str, Any]
MAX_ROW_CHARS = 64 * 2**20


class Place(Struct, frozen=True, gc=False):
    """Parquet has no lines, and a JSON array may have all of its rows on one."""

    line: int = 0
    row: int = 0

    def __str__(self) -> str:
        counted = {"line": self.line, "row": self.row}
        return ", ".join(f"{unit} {number}" for unit, number in counted.items() if number)

    @property
    def number(self) -> int:
        return self.row or self.line


class RowError(Exception):
    """Something is wrong with a row; the reader adds the file and the place."""

    place: Place | None = None

    def at(self, line: int) -> "RowError":
        self.place = Place(line)
        return self


@functools.lru_cache(1024)
def field_name(name: str) -> str:
    """One spelling for `ContextTokens`, `context_tokens` and `Context tokens`."""
    return re.sub(r"[\W_]", "", name).lower()


def shown(name: str) -> str:
    """A user's field name, safe to print in a terminal."""
    return name[:80] if name.isprintable() else ascii(name[:80])
