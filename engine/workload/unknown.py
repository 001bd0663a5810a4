"""Tells the user what a row of an unknown shape holds, and how to name its fields."""

from collections.abc import Iterator
from typing import Any

from flametune.engine.workload.records import Record, shown

DEPTH = 4


def listed_fields(record: Record) -> str:
    return f"{', '.join(path for path, _ in _leaves(record)) or '(none)':.300}"


def unknown_shape(record: Record) -> str:
    """The example names the field that holds the most, which is likely the prompt."""
    path, value = max(_leaves(record), key=lambda leaf: len(str(leaf[1])), default=("request.text", ""))
    role = "messages" if isinstance(value, list) else "prompt"
    return (
        f"the fields {listed_fields(record)} are of no known format; name the one with the prompt or the messages, "
        f'as in workload.fields = {{ {role} = "{path}" }}'
    )


def _leaves(record: Record, parents: tuple[str, ...] = ()) -> Iterator[tuple[str, Any]]:
    for name, value in record.items():
        path = (*parents, shown(name))
        if isinstance(value, dict) and value and len(path) < DEPTH:
            yield from _leaves(value, path)
        else:
            yield ".".join(path), value
