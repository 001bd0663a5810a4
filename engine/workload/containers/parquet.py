"""Reads the rows of a Parquet file, a few at a time, with pyarrow."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from flametune.engine.errors import InputError, first_line
from flametune.engine.workload.records import Place, Record

BATCH_ROWS = 256
BUFFER_BYTES = 2**20


def parquet_rows(path: Path) -> Iterator[tuple[Place, Record]]:
    # Only those who have such a file pay for the import.
    import pyarrow
    import pyarrow.parquet

    try:
        with pyarrow.parquet.ParquetFile(path, buffer_size=BUFFER_BYTES, pre_buffer=False) as file:
            batches = file.iter_batches(BATCH_ROWS, use_threads=False)
            rows = (row for batch in batches for row in _times_as_text(batch).to_pylist(maps_as_pydicts="strict"))
            for number, row in enumerate(rows, 1):
                yield Place(row=number), {name: _without_nulls(value) for name, value in row.items()}
    except (pyarrow.ArrowException, ValueError, KeyError, OverflowError) as error:
        raise InputError(f"{path} cannot be read as Parquet: {first_line(error).rstrip('.')}.") from None


def _times_as_text(batch: Any) -> Any:
    """Python's datetime cannot hold nanoseconds."""
    for number, column in enumerate(batch.schema):
        if str(column.type).startswith("timestamp"):
            batch = batch.set_column(number, column.name, batch.column(number).cast("string"))
    return batch


def _without_nulls(value: Any) -> Any:
    """Parquet gives each message and tool every key that any other has."""
    if isinstance(value, dict):
        return {str(name): _without_nulls(item) for name, item in value.items() if item is not None}
    if isinstance(value, list) and value and isinstance(value[0], dict):
        return [_without_nulls(item) for item in value]
    return value
