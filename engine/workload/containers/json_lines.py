"""Reads one JSON object a line."""

from collections.abc import Iterator
from typing import IO

import orjson

from flametune.engine.workload.containers.lines import Filler, is_note, numbered_lines
from flametune.engine.workload.records import Place, Record, RowError

NOT_AN_OBJECT = 'each request must be a JSON object, such as {"prompt": "…"}'


def json_lines(file: IO[str]) -> Iterator[tuple[Place, Record]]:
    filler = Filler()
    for number, line in numbered_lines(file):
        try:
            value = orjson.loads(line)
        except orjson.JSONDecodeError:
            if is_note(line):
                filler.skip(number)
                continue
            value = _trimmed(line, number)
        if not isinstance(value, dict):
            raise RowError(NOT_AN_OBJECT).at(number)
        yield Place(number), value
        filler.row()


def _trimmed(line: str, number: int) -> object:
    """Joined files leave a byte-order mark in the middle, and pasted rows a comma at the end."""
    try:
        return orjson.loads(line.strip().removeprefix("\ufeff").removesuffix(","))
    except orjson.JSONDecodeError as error:
        raise RowError(f"not valid JSON at column {error.colno}: {error.msg}").at(number) from None
