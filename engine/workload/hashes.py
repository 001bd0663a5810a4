"""What the block-hash traces share: a length, an output length and an id for each block."""

import re
from typing import Annotated

import msgspec

from flametune.engine.workload.records import Record, RowError
from flametune.engine.workload.request import Blocks, Request
from flametune.engine.workload.values import Clock, count

Ids = list[Annotated[int, msgspec.Meta(ge=-(2**63))]]


def hashed_request(line: int, record: Record, block_size: int, clock: Clock) -> Request:
    length, size = count(record, "input_length"), count(record, "block_size", default=block_size)
    given = record.get("hashids")
    try:
        words = re.findall(r"[^][\s,;]+", given) if isinstance(given, str) else given
        ids = msgspec.convert(
            words or [], Ids, strict=isinstance(words, list) and words is given and not _quoted(words)
        )
    except msgspec.ValidationError:
        raise RowError("hash_ids must be a list of whole numbers of at most 64 bits") from None
    if ids and not 0 <= min(ids) <= max(ids) < 2**64:
        if max(ids) >= 2**64:
            raise RowError("hash_ids must be a list of whole numbers of at most 64 bits")
        ids = [value % 2**64 for value in ids]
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


def _quoted(ids: list[object]) -> bool:
    """JavaScript writes 64-bit ids as text."""
    return bool(ids) and isinstance(ids[0], str)
