"""Reads the items of a JSON array, or objects that each take several lines, with ijson."""

from collections.abc import Iterator
from typing import IO, Any

import ijson
import orjson

from flametune.engine.workload.containers.json_lines import NOT_AN_OBJECT
from flametune.engine.workload.containers.lines import TOO_LONG, Filler, is_note
from flametune.engine.workload.records import MAX_ROW_CHARS, Place, Record, RowError, shown

PIECE_CHARS = 2**18
# This much white space counts as one blank line.
FILLER_LINE_CHARS = 64
# ijson's memory grows with the square of the depth.
MAX_OPEN_BRACKETS = 4000


def json_values(file: IO[str], *, in_array: bool) -> Iterator[tuple[Place, Record]]:
    """ijson counts no lines, so it is fed one at a time."""
    finished = ijson.sendable_list()
    parser = ijson.items_coro(finished, "item" if in_array else "", multiple_values=True)
    filler = Filler()
    line = row = row_line = row_chars = open_brackets = 0
    try:
        for line, piece in _pieces(file, filler):
            if not row_line and piece.strip("[], \t\r\n"):
                row_line = line
            row_chars += len(piece)
            open_brackets += piece.count("[") + piece.count("{") - piece.count("]") - piece.count("}")
            if row_chars > MAX_ROW_CHARS:
                raise RowError(TOO_LONG).at(row_line or line)
            if open_brackets > MAX_OPEN_BRACKETS:
                raise RowError("the JSON is nested too deeply").at(line)
            _feed(parser, piece, line)
            for value in finished:
                row += 1
                yield Place(row_line or line, row), _record(value, row_line or line)
                filler.row()
                row_line = row_chars = open_brackets = 0
            finished.clear()
    finally:
        whole = _close(parser)
    if not whole:
        raise RowError("not valid JSON: the file ends before its closing bracket").at(line)


def _feed(parser: Any, piece: str, line: int) -> None:
    try:
        parser.send(piece.encode())
    except (ijson.JSONError, ArithmeticError, ValueError) as error:
        # The parser's further lines draw an arrow under the file's text.
        reason = str(error).partition("\n")[0].rpartition("error: ")[2].rstrip(".")
        if reason.startswith("unallowed token"):
            reason = "a value is missing, as after a comma too many"
        raise RowError(f"not valid JSON: {shown(reason)}").at(line) from None


def _close(parser: Any) -> bool:
    try:
        parser.close()
    except (ijson.JSONError, ArithmeticError, ValueError):
        return False
    return True


def _pieces(file: IO[str], filler: Filler) -> Iterator[tuple[int, str]]:
    """The lines that are no notes, with their numbers. A long one comes in several pieces."""
    file.seek(0)
    line, starts_line = 0, True
    while piece := file.readline(PIECE_CHARS):
        line += starts_line
        skipped = starts_line and is_note(piece)
        if skipped or piece.isspace():
            filler.skip(line, 1 + len(piece) // FILLER_LINE_CHARS)
        if not skipped:
            yield line, piece.removeprefix("\ufeff") if starts_line else piece
        starts_line = piece.endswith(("\n", "\r"))


def _record(value: Any, line: int) -> Record:
    """ijson's fractions are Decimals, since its mode for floats cannot hold a 64-bit hash."""
    if not isinstance(value, dict):
        raise RowError(NOT_AN_OBJECT).at(line)
    try:
        record: Record = orjson.loads(orjson.dumps(value, default=float))
    except orjson.JSONEncodeError:
        raise RowError("the JSON is nested too deeply, or holds a whole number of over 64 bits").at(line) from None
    return record
