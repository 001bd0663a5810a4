"""What the block-hash traces share: a length, an output length and an id for each block."""

import re
from typing import Annotated, Any

import msgspec

from flametune.engine.workload.records import Record, RowError
from flametune.engine.workload.request import Blocks, Request
from flametune.engine.workload.values import Clock, count

Ids = list[Annotated[int, msgspec.Meta(ge=-(2**63))]]


def hashed_request(line: int, record: Record, block_size: int, clock: Clock) -> Request:
    length, size = count(record, "input_length"), count(record, "block_size", default=block_size)
    ids = _ids(record.get("hashids") or [])
    if ids and not (size and length // size <= len(ids) <= -(-length // size)):
        raise RowError(
            f"{len(ids)} hash_ids do not cover input_length {length} in blocks of {size}; "
            "set workload.format, or give each row its block_size"
        )
    stamp = record.get("timestamp")
    return Request(
        str(line),
        Blocks(length, ids, size),
        max(count(record, "output_length"), 1),
        ignore_eos=True,
        at=None if stamp is None else clock.seconds(stamp),
    )


def _ids(given: Any) -> list[int]:
    """A CSV cell holds the whole list as text, JavaScript quotes large ids, and Java writes them signed."""
    words = re.findall(r"[^][\s,;]+", given) if isinstance(given, str) else given
    try:
        ids = msgspec.convert(words, Ids)
    except msgspec.ValidationError:
        ids = _loosely(words)
    if max(ids, default=0) >= 2**64:
        raise RowError("hash_ids must be a list of whole numbers of at most 64 bits")
    return ids if min(ids, default=0) >= 0 else [value % 2**64 for value in ids]


def _loosely(words: Any) -> list[int]:
    """Ids written as text or with a decimal point. A large float has lost its low bits, and is refused."""
    try:
        exact = [int(word) if isinstance(word, str) and "." not in word else word for word in words]
        if not any(isinstance(word, float | str) and abs(float(word)) >= 2**53 for word in exact):
            return msgspec.convert(exact, Ids, strict=False)
    except (ValueError, TypeError):
        pass
    return [2**64]
