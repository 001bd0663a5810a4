"""Reads counts as people and spreadsheets write them, and refuses to guess."""

import contextlib
import re
from typing import Any

from flametune.engine.workload.records import RowError

GROUPED = re.compile(r"[1-9]\d{0,2}([,. '’_\xa0\u202f])\d{3}(\1\d{3})*")


def whole_number(name: str, value: Any) -> int:
    text = str(value).strip()
    if isinstance(value, str) and not text.isdecimal():
        if re.fullmatch(r"[1-9]\d{0,2}\.000", text):
            raise RowError(f"{name} = {text} could be {text[:-4]} or {text[:-4]}000; write it without the point")
        whole = re.sub(r"[.,]0{1,2}$", "", text)
        text = re.sub(r"\D", "", whole) if GROUPED.fullmatch(whole) else whole
    with contextlib.suppress(ValueError):
        if (number := float(text)).is_integer() and 0 <= number < 2**31:
            return int(number)
    raise RowError(f"{name} = {value!r:.40} must be a whole number from 0 to {2**31 - 1}")
