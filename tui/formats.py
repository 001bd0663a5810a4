"""Writes a report as text, JSON, CSV or Markdown. Users' text stays text in each."""

import csv
import io
import re
from collections.abc import Iterator
from typing import Any

import msgspec
from rich.cells import cell_len

from flametune.engine.measure.units import plain
from flametune.tui.report import EMULATED, Report, Table

FORMAT = 1


def as_json(report: Report) -> str:
    return msgspec.json.format(msgspec.json.encode({"format": FORMAT, **msgspec.to_builtins(report.data)})).decode()


def as_csv(report: Report) -> str:
    rows = [{**dict(_flat(record)), "emulated": report.emulated} for record in msgspec.to_builtins(report.records)]
    text = io.StringIO()
    writer = csv.DictWriter(text, list(dict.fromkeys(name for row in rows for name in row)), lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue().rstrip("\n")


def as_markdown(report: Report) -> str:
    def escaped(text: str) -> str:
        return re.sub(r"([\\`*_|<>\[\]&~!#$])", r"\\\1", plain(text))

    def table(rows: Table) -> str:
        cells = [[escaped(cell) for cell in row] for row in rows]
        cells.insert(1, ["---"] + ["---:"] * (len(rows[0]) - 1))
        return "\n".join(f"| {' | '.join(row)} |" for row in cells)

    return "\n\n".join([*map(table, report.tables), *map(escaped, _closing(report))])


def as_text(report: Report) -> str:
    return "\n\n".join(
        [*("\n".join(aligned(table)) for table in report.tables), "\n".join(map(plain, _closing(report)))]
    )


def aligned(table: Table, left: int = 0) -> list[str]:
    """Lines with column `left` flush left, and the others flush right."""
    table = [[plain(cell) for cell in row] for row in table]
    widths = [max(map(cell_len, column)) for column in zip(*table, strict=True)]

    def padded(column: int, cell: str) -> str:
        gap = " " * (widths[column] - cell_len(cell))
        return cell + gap if column == left else gap + cell

    return ["  ".join(padded(*cell) for cell in enumerate(row)) for row in table]


def _closing(report: Report) -> list[str]:
    return [*report.sentences, *(f"Warning: {warning}" for warning in report.warnings), *[EMULATED] * report.emulated]


def _flat(record: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in record.items():
        if isinstance(value, dict):
            yield from _flat(value, f"{prefix}{name}.")
            continue
        if isinstance(value, list | tuple):
            value = " ".join(map(str, value))
        if isinstance(value, str):
            # A spreadsheet would run text that starts like a formula.
            value = ("'" if value.lstrip().startswith(("=", "+", "-", "@")) else "") + plain(value)
        yield prefix + name, value


WRITERS = {"text": as_text, "json": as_json, "csv": as_csv, "markdown": as_markdown}
