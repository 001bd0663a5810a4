"""Streams a JSON, JSONL or CSV file, gzipped or not, as records with their line numbers."""

import csv
import functools
import gzip
import itertools
import json
import re
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

import orjson

from flametune.engine.errors import InputError
from flametune.engine.files import reading

Record = dict[str, Any]
MAX_ROW_CHARS = 64 * 2**20
MAX_ROW_LINES = 1_000_000
MAX_FILLER_LINES = 100_000
FILLER_LINES_PER_ROW = 20
# In a JSON array, this much filler counts as one line.
FILLER_LINE_CHARS = 64
# A CSV header may stand this far down, below a title.
HEADER_LINES = 50
SEPARATORS = ",;\t|"
# Commas, comment lines and Markdown fences.
BETWEEN_VALUES = re.compile(r"(?:[\s,\ufeff\x1a]+|(?:#|//)[^\r\n]*[\r\n]|```\w*)*")


class RowError(Exception):
    """Something is wrong with a row; the reader adds the file and the line."""

    line: int | None = None

    def at(self, line: int) -> "RowError":
        self.line = line
        return self


class Filler:
    """Counts what stands between the rows. A small gzip file can hold enough of it to be read for minutes."""

    def __init__(self) -> None:
        self._lines = 0.0

    def skip(self, line: int, lines: float = 1) -> None:
        self._lines += lines
        if self._lines > MAX_FILLER_LINES:
            raise RowError("the file is nearly all blank lines, comments or separators; remove them").at(line)

    def row(self) -> None:
        self._lines -= FILLER_LINES_PER_ROW


@functools.lru_cache(1024)
def field_name(name: str) -> str:
    """One spelling for `ContextTokens`, `context_tokens` and `Context tokens`."""
    return re.sub(r"[\W_]", "", name).lower()


def read_records(path: Path, recognises: Callable[[Record], bool]) -> Iterator[tuple[int, Record]]:
    """`recognises` tells a CSV file's header from the lines above it."""
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is not a regular file; a workload is read again for each burst.")
    with reading(path):
        with path.open("rb") as raw:
            opener = gzip.open if raw.read(2) == b"\x1f\x8b" else open
        try:
            with opener(path, "rt", encoding="utf-8-sig", newline="") as file:
                first = _first_line(file)
                file.seek(0)
                if not first:
                    raise InputError(f"{path} is empty.")
                if not first.startswith(("[", "{")):
                    yield from _table(file, recognises)
                    return
                streamed = first.startswith("[") or not first.rstrip(",").endswith("}")
                for line, value in _json_values(file) if streamed else _json_lines(file):
                    if not isinstance(value, dict):
                        raise RowError('each request must be a JSON object, such as {"prompt": "…"}').at(line)
                    yield line, {field_name(name): item for name, item in value.items()}
        except (EOFError, zlib.error):
            raise InputError(f"{path} is a damaged or unfinished gzip file.") from None


def _first_line(file: IO[str]) -> str:
    filler = Filler()
    for number, line in _lines(file):
        if not _is_note(line):
            return line.strip()
        filler.skip(number)
    return ""


def _is_note(line: str) -> bool:
    return line.strip()[:1] in ("", "#", "\x1a") or line.lstrip().startswith(("//", "```"))


def _lines(file: IO[str]) -> Iterator[tuple[int, str]]:
    for number in itertools.count(1):
        if not (line := file.readline(MAX_ROW_CHARS)):
            return
        if len(line) == MAX_ROW_CHARS and not (number == 1 and line.lstrip().startswith("[")):
            raise RowError(f"the row is longer than the limit of {MAX_ROW_CHARS // 2**20} MiB").at(number)
        yield number, line


def _json_lines(file: IO[str]) -> Iterator[tuple[int, Any]]:
    filler = Filler()
    for number, line in _lines(file):
        try:
            yield number, orjson.loads(line)
        except orjson.JSONDecodeError:
            if _is_note(line):
                filler.skip(number)
                continue
            try:
                # Joined files leave a byte-order mark in the middle, and pasted rows a comma at the end.
                yield number, orjson.loads(line.strip().removeprefix("\ufeff").removesuffix(","))
            except orjson.JSONDecodeError as error:
                raise RowError(f"not valid JSON at column {error.colno}: {error.msg}").at(number) from None
        filler.row()


def _json_values(file: IO[str]) -> Iterator[tuple[int, Any]]:
    """The items of a JSON array, or objects that each take several lines, one at a time."""
    decoder, text, at, line, in_array = json.JSONDecoder(), "", 0, 1, False
    filler = Filler()
    while True:
        start = BETWEEN_VALUES.match(text, at).end()  # type: ignore[union-attr]
        filler.skip(line, 1 + (start - at) / FILLER_LINE_CHARS)
        line, at = line + text.count("\n", at, start), start
        if text[at : at + 1] == ("]" if in_array else "["):
            in_array, at = not in_array, at + 1
            continue
        try:
            value, end = decoder.raw_decode(text, at)
        except RecursionError:
            raise RowError("the JSON is nested too deeply").at(line) from None
        except json.JSONDecodeError as error:
            pending = len(text) - at
            if pending < MAX_ROW_CHARS and (more := file.read(max(pending, 2**20))):
                text, at = text[at:] + more, 0
                continue
            if not pending and not in_array:
                return
            reason = error.msg if pending else "the file ends before its closing ]"
            raise RowError(f"not valid JSON: {reason}").at(line + text.count("\n", at, error.pos)) from None
        yield line, value
        filler.row()
        line, at = line + text.count("\n", at, end), end


def _table(file: IO[str], recognises: Callable[[Record], bool]) -> Iterator[tuple[int, Record]]:
    csv.field_size_limit(MAX_ROW_CHARS)
    lines = _lines(file)
    for top, line in itertools.islice(lines, HEADER_LINES):
        for separator in SEPARATORS if len(line) < 2**16 and "\0" not in line else "":
            names = [
                field_name(name) for name in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            ]
            if recognises(dict.fromkeys(names)):
                if twice := [name for name in names if name and names.count(name) > 1]:
                    raise RowError(f"the header has two columns named {twice[0]}").at(top)
                yield from _rows(lines, names, separator, top)
                return
    raise RowError("no JSON and no known CSV header is here; see docs/workloads.md for the formats").at(1)


def _rows(lines: Iterator[tuple[int, str]], names: list[str], separator: str, top: int) -> Iterator[tuple[int, Record]]:
    line, filler = top + 1, Filler()

    def texts() -> Iterator[str]:
        for number, text in lines:
            if number - line > MAX_ROW_LINES:
                raise RowError(f"a quoted value runs on for over {MAX_ROW_LINES:,} lines; close its quote").at(line)
            yield text

    reader = csv.reader(texts(), delimiter=separator, skipinitialspace=True, strict=True)
    try:
        for cells in reader:
            if "".join(cells).strip(" \t\x1a\xa0") not in ("", "```") and not _repeats(cells, names):
                if any(cell.strip() for cell in cells[len(names) :]):
                    raise RowError(
                        f"{len(cells)} values stand under {len(names)} columns; quote those that hold {separator!r}"
                    ).at(line)
                yield (
                    line,
                    dict.fromkeys(names) | {name: cell for name, cell in zip(names, cells, strict=False) if cell},
                )
                filler.row()
            else:
                filler.skip(line, top + reader.line_num + 1 - line)
            line = top + reader.line_num + 1
    except csv.Error as error:
        raise RowError(f"not valid CSV: {error}").at(line) from None


def _repeats(cells: list[str], names: list[str]) -> bool:
    """Files that were joined keep their headers."""
    return len(cells[-1]) < 64 and not cells[-1].isdecimal() and [field_name(cell[:64]) for cell in cells] == names
