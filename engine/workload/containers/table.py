"""Finds a CSV file's header and reads the rows below it."""

import csv
import itertools
from collections.abc import Callable, Iterator
from typing import IO, NamedTuple

from flametune.engine.workload.containers.lines import Filler, numbered_lines
from flametune.engine.workload.records import MAX_ROW_CHARS, Place, Record, RowError, field_name
from flametune.engine.workload.unknown import unknown_shape

# How many of these names have a meaning, or 0 if they cannot make a request.
KnownColumns = Callable[[list[str]], int]
MAX_ROW_LINES = 1_000_000
MAX_HEADER_CHARS = 2**16
# A header may stand this far down, below a title.
HEADER_LINES = 50
SEPARATORS = ",;\t|"


class Header(NamedTuple):
    line: int
    names: list[str]
    separator: str
    known: int


def find_header(file: IO[str], known_columns: KnownColumns, *, may_be_prose: bool) -> Header | None:
    """The first line with two known columns, or else the first with one, which could be a title or a prompt."""
    weak = None
    for number, line in itertools.islice(numbered_lines(file), HEADER_LINES):
        splits = _splits(line).items()
        headers = [Header(number, names, separator, known_columns(names)) for separator, names in splits]
        header = max(headers, key=lambda one: (one.known, len(one.names)))
        if header.known > 1:
            return header
        opens_alone = number == 1 and len(header.names) == 1
        if header.known and weak is None and (opens_alone or not may_be_prose):
            weak = header
        elif weak and line.strip():
            # Only blank lines stand between a title and its header; the rest are rows, whatever words they hold.
            break
    return weak


def unknown_header(line: str) -> RowError:
    names = max(_splits(line).values(), key=len)
    return RowError(f'{unknown_shape(dict.fromkeys(names))}, or workload.format = "text" for one prompt a line').at(1)


def table_rows(file: IO[str], header: Header) -> Iterator[tuple[Place, Record]]:
    names, spelled = header.names, [field_name(name) for name in header.names]
    if twice := [name for name in spelled if name and spelled.count(name) > 1]:
        raise RowError(f"the header has two columns named {twice[0]}").at(header.line)
    line, filler = header.line + 1, Filler()

    def texts() -> Iterator[str]:
        for number, text in itertools.islice(numbered_lines(file), header.line, None):
            if number - line > MAX_ROW_LINES:
                raise RowError(f"a quoted value runs on for over {MAX_ROW_LINES:,} lines; close its quote").at(line)
            yield text

    csv.field_size_limit(MAX_ROW_CHARS)
    reader = csv.reader(texts(), delimiter=header.separator, skipinitialspace=True, strict=True)
    try:
        for cells in reader:
            next_line = header.line + reader.line_num + 1
            if "".join(cells).strip(" \t\x1a\xa0") in ("", "```") or _repeats(cells, spelled):
                filler.skip(line, next_line - line)
            elif "".join(cells[len(names) :]).strip():
                advice = f"quote those that hold {header.separator!r}"
                raise RowError(f"{len(cells)} values stand under {len(names)} columns; {advice}").at(line)
            else:
                yield Place(line), {name: cell or None for name, cell in itertools.zip_longest(names, cells) if name}
                filler.row()
            line = next_line
    except csv.Error as error:
        raise RowError(f"not valid CSV: {error}").at(line) from None


def _splits(line: str) -> dict[str, list[str]]:
    """The line's cells under each separator."""
    usable = line if len(line) < MAX_HEADER_CHARS and "\0" not in line else ""
    readers = {mark: csv.reader([usable], delimiter=mark, skipinitialspace=True) for mark in SEPARATORS}
    return {mark: [name.strip() for name in next(reader, [])] for mark, reader in readers.items()}


def _repeats(cells: list[str], spelled: list[str]) -> bool:
    """Files that were joined keep their headers."""
    return len(cells[-1]) < 64 and not cells[-1].isdecimal() and [field_name(cell[:64]) for cell in cells] == spelled
