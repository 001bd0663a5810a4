"""Streams a JSON, JSONL, CSV, Parquet or text file as records, each with its place."""

import gzip
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from flametune.engine.errors import InputError
from flametune.engine.files import reading
from flametune.engine.workload.containers.json_array import json_values
from flametune.engine.workload.containers.json_lines import json_lines
from flametune.engine.workload.containers.lines import first_line, text_lines
from flametune.engine.workload.containers.parquet import parquet_rows
from flametune.engine.workload.containers.table import KnownColumns, find_header, table_rows, unknown_header
from flametune.engine.workload.records import Place, Record

GZIP, PARQUET = b"\x1f\x8b", b"PAR1"


def read_records(path: Path, known_columns: KnownColumns, *, as_text: bool) -> Iterator[tuple[Place, Record]]:
    """`known_columns` tells a CSV file's header from the lines above it."""
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is not a regular file; a workload is read again for each burst.")
    with reading(path):
        with path.open("rb") as raw:
            magic = raw.read(len(PARQUET))
        if magic == PARQUET:
            yield from parquet_rows(path)
            return
        opener = gzip.open if magic.startswith(GZIP) else open
        try:
            with opener(path, "rt", encoding="utf-8-sig", newline="") as file:
                yield from text_lines(file) if as_text else _by_content(path, file, known_columns)
        except (EOFError, zlib.error):
            raise InputError(f"{path} is a damaged or unfinished gzip file.") from None


def _by_content(path: Path, file: IO[str], known_columns: KnownColumns) -> Iterator[tuple[Place, Record]]:
    first = first_line(file)
    if not first:
        raise InputError(f"{path} is empty.")
    if first.startswith("{") and first.rstrip(",").endswith("}"):
        return json_lines(file)
    if first.startswith(("[", "{")):
        return json_values(file, in_array=first.startswith("["))
    may_be_prose = path.name.lower().removesuffix(".gz").endswith(".txt")
    if header := find_header(file, known_columns, may_be_prose=may_be_prose):
        return table_rows(file, header)
    if may_be_prose:
        return text_lines(file)
    raise unknown_header(first)
