"""What the block-hash traces share: a length, an output length and an id for each block."""

import re
from typing import Annotated, Any

import msgspec

from flametune.engine.workload.fields import Row
from flametune.engine.workload.records import RowError
from flametune.engine.workload.request import Blocks, Request

Ids = list[Annotated[int, msgspec.Meta(ge=-(2**63))]]


def hashed_blocks(row: Row, usual_size: int) -> Blocks:
    length, size = row.count("input_length"), row.count("block_size", usual_size)
    ids = _ids(row.get("hash_ids") or [])
    if not size:
        raise RowError("block_size must be at least 1")
    if ids and not length // size <= len(ids) <= -(-length // size):
        raise RowError(
            f"{len(ids)} hash_ids do not cover input_length {length} in blocks of {size}; "
            "set workload.format, or give each row its block_size"
        )
    return Blocks(length, ids, size)


def traced_request(row: Row, prompt: Blocks, usual_output: int) -> Request:
    role = "output_length" if "output_length" in row else "output_cap"
    output = row.count(role, usual_output)
    return Request(str(row.place.number), prompt, max(output, 1), ignore_eos=True)


def _ids(given: Any) -> list[int]:
    """A CSV cell holds the whole list as text, JavaScript quotes large ids, and Java writes them signed."""
    words = re.findall(r"[^][\s,;]+", given) if isinstance(given, str) else given
    try:
        ids = msgspec.convert(words, Ids)
    except msgspec.ValidationError:
        ids = _loosely(words)
    if not ids:
        return ids
    if max(ids) >= 2**64:
        raise RowError("hash_ids must be a list of whole numbers of at most 64 bits")
    return ids if min(ids) >= 0 else [value % 2**64 for value in ids]


def _loosely(words: Any) -> list[int]:
    """Ids written as text or with a decimal point. A large float has lost its low bits, and is refused."""
    try:
        exact = [int(word) if isinstance(word, str) and "." not in word else word for word in words]
        if not any(isinstance(word, float | str) and abs(float(word)) >= 2**53 for word in exact):
            return msgspec.convert(exact, Ids, strict=False)
    except (ValueError, TypeError):
        pass
    return [2**64]
