"""One module a file format, named as in `workload.format` unless it lists its `NAMES`.

Each has `matches(record)`, which recognises a record by its field names, and `reader(settings)`, which
returns a function from a line number and a record to that record's requests.
"""

import importlib
import pkgutil
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from flametune.engine.errors import InputError, must_be
from flametune.engine.settings.schema import WorkloadSettings
from flametune.engine.workload.records import Record, RowError, read_records
from flametune.engine.workload.request import Request

Reader = Callable[[int, Record], Iterable[Request]]


def read_file(path: Path, settings: WorkloadSettings) -> Iterator[Request]:
    formats: dict[str, Any] = {}
    for found in pkgutil.iter_modules(__path__):
        module = importlib.import_module(f"{__name__}.{found.name}")
        formats |= dict.fromkeys(getattr(module, "NAMES", [found.name]), module)
    if (chosen := settings.format) and chosen not in formats:
        raise InputError(must_be(f"workload.format = {chosen!r}", chosen, formats))

    def recognise(record: Record) -> Any:
        return next((format for format in formats.values() if format.matches(record)), None)

    line, read = 0, None
    try:
        for line, record in read_records(path, lambda header: recognise(header) is not None):
            if read is None:
                if not (format := formats[chosen] if chosen else recognise(record)):
                    raise RowError(
                        f'the fields {", ".join(record):.200} are of no known format; a prompt goes in "prompt"'
                    )
                read = format.reader(settings)
            for request in read(line, record):
                request.line = line
                yield request
    except RowError as error:
        raise InputError(f"{path}, line {error.line or line}: {error}.") from None
