"""Reads a file's lines, within limits on their length and on what stands between the rows."""

import itertools
from collections.abc import Iterator
from typing import IO

from flametune.engine.workload.records import MAX_ROW_CHARS, Place, Record, RowError

MAX_FILLER_LINES = 100_000
FILLER_LINES_PER_ROW = 20
TOO_LONG = f"the row is longer than the limit of {MAX_ROW_CHARS // 2**20} MiB"


class Filler:
    """Counts what stands between the rows. A small gzip file can hold enough of it to be read for minutes."""

    def __init__(self) -> None:
        self._lines = 0

    def skip(self, line: int, lines: int = 1) -> None:
        self._lines += lines
        if self._lines > MAX_FILLER_LINES:
            raise RowError("the file is nearly all blank lines, comments or separators; remove them").at(line)

    def row(self) -> None:
        self._lines -= FILLER_LINES_PER_ROW


def is_note(line: str) -> bool:
    """A blank line, a comment or a Markdown fence."""
    start = line.lstrip()
    return not start or start.startswith(("#", "//", "```", "\x1a"))


def numbered_lines(file: IO[str]) -> Iterator[tuple[int, str]]:
    file.seek(0)
    for number in itertools.count(1):
        if not (line := file.readline(MAX_ROW_CHARS)):
            return
        if len(line) == MAX_ROW_CHARS:
            raise RowError(TOO_LONG).at(number)
        yield number, line


def first_line(file: IO[str]) -> str:
    """The first that is no note. It may be cut, since a whole JSON array can stand on one line."""
    filler = Filler()
    for number, line in enumerate(iter(lambda: file.readline(MAX_ROW_CHARS), ""), 1):
        if not is_note(line):
            return line.strip()
        filler.skip(number)
    return ""


def text_lines(file: IO[str]) -> Iterator[tuple[Place, Record]]:
    """Each line that is not blank is a prompt."""
    filler = Filler()
    for number, line in numbered_lines(file):
        if prompt := line.strip().strip("\ufeff\x1a"):
            yield Place(number), {"prompt": prompt}
            filler.row()
        else:
            filler.skip(number)
