"""Reads times as people and spreadsheets write them, and refuses to guess."""

import contextlib
import functools
import math
import re
from datetime import UTC, datetime
from typing import Any

from dateutil import parser

from flametune.engine.workload.records import RowError
from flametune.engine.workload.values import GROUPED

CLOCK = re.compile(r"(.*?\d:\d\d)(?::(\d\d(?:[.,]\d+)?))?(.*)")
DATE = re.compile(r"\d:\d\d|\d[/-]\d+[/-]\d|\d\.\d\d?\.\d|[A-Za-z]{3,}.* \d{4}|\d{8}T\d")
DECIMALS = ("a number with a decimal point", "a number with a decimal comma")
YEAR_FIRST = re.compile(r"\D*\d{4}")
UNITS_S = {"s": 1.0, "ms": 0.001}
# Unix time of the years 2001 to 2286 has ten digits in seconds, and three more in each finer unit.
UNIX_UNITS_S = {10: 1.0, 13: 1e-3, 16: 1e-6, 19: 1e-9}
# How spreadsheets number the days of the years 2000 to 2099.
SPREADSHEET_DAYS = range(36_526, 73_051)


class Clock:
    """Turns one file's time stamps into seconds. It learns the order of day and month from the file."""

    def __init__(self, dates: str | None, *, unit: str | None, usual_unit: str | None) -> None:
        """Numbers are in `unit`; without one, in that of the Unix time that they look like, or else in `usual_unit`."""
        self._unit_s, self._usual_unit_s = UNITS_S.get(unit or ""), UNITS_S.get(usual_unit or "")
        self._style = ""
        self._day_first = [True, False] if dates is None else [dates == "day-first"]
        self._origins: dict[bool, float] = {}
        self._minute = functools.lru_cache(4096)(self._parse)

    def seconds(self, value: Any) -> float:
        if type(value) in (int, float) and math.isfinite(value) and self._style != "a date":
            return self._in_seconds(value)
        if type(value) not in (str, int, float, datetime):
            raise RowError(f"timestamp {value!r:.40} is not a time")
        text = str(value).strip()
        if not DATE.search(text):
            number = self._number(text)
            if self._unit_s is None and int(number) in SPREADSHEET_DAYS and not number.is_integer():
                raise RowError(
                    f"timestamp {text:.40} could be a spreadsheet's day number; save it as a date, "
                    "or set workload.time_unit"
                )
            return self._in_seconds(number)
        self._written_as("a date")
        head, second, tail = match.groups() if (match := CLOCK.fullmatch(text)) else (text, None, "")
        minutes = {order: stamp for order in self._day_first if (stamp := self._minute(head + tail, order)) is not None}
        if not minutes:
            raise RowError(f"timestamp {value!r:.40} is not a date and time in the order of the rows above")
        self._day_first, self._origins = list(minutes), self._origins or minutes
        elapsed = {stamp - self._origins[order] for order, stamp in minutes.items()}
        if len(elapsed) > 1:
            raise RowError(
                f"timestamp {value!r} could start with its day or its month; "
                'set workload.dates = "day-first" or "month-first"'
            )
        return elapsed.pop() + float((second or "0").replace(",", "."))

    def _in_seconds(self, number: float) -> float:
        if self._unit_s is None:
            self._unit_s = UNIX_UNITS_S.get(len(str(int(number))), self._usual_unit_s)
        if self._unit_s is None:
            raise RowError(f'the time {number:g} could be in either unit; set workload.time_unit = "s" or "ms"')
        return number * self._unit_s

    def _number(self, given: str) -> float:
        text = re.sub(r"(?<=\d)[ '’\xa0\u202f](?=\d{3})", "", given)
        whole, mark, fraction = re.fullmatch(r"(?:(.*)([.,]))?(.*)", text, re.DOTALL).groups("")  # type: ignore[union-attr]
        if mark and GROUPED.fullmatch(text) and (mark in whole or self._style == DECIMALS[mark == "."]):
            whole, mark, fraction = "", "", text.replace(mark, "")
        elif mark == "," and GROUPED.fullmatch(text) and self._style != DECIMALS[True]:
            raise RowError(f"timestamp {text} could hold a decimal comma or a thousands comma; write it with neither")
        whole = re.sub(r"[.,]", "", whole) if GROUPED.fullmatch(whole) else whole
        with contextlib.suppress(ValueError):
            if math.isfinite(number := float(f"{whole}.{fraction}" if mark else fraction)):
                self._written_as(DECIMALS[mark == ","] if mark else "a whole number")
                return number
        raise RowError(f"timestamp {given!r:.40} is neither a number nor a date")

    def _written_as(self, style: str) -> None:
        """One column cannot hold both dates and numbers, or both decimal marks, and still be read safely."""
        styles = {self._style or style, style}
        if len(styles) > 1 and ("a date" in styles or "a whole number" not in styles):
            raise RowError(f"this timestamp is {style}, but one above it is {self._style}; write all in one way")
        self._style = style if style != "a whole number" else self._style or style

    @staticmethod
    def _parse(text: str, day_first: bool) -> float | None:
        year_first = bool(YEAR_FIRST.match(text))
        try:
            moment = parser.parse(text, dayfirst=day_first and not year_first, default=datetime(2000, 1, 1))
        except (ValueError, OverflowError):
            return None
        # dateutil swaps day and month when the order that it was asked for is impossible.
        numbers = re.match(r"(\d{1,2})[./-](\d{1,2})[./-]", text)
        if numbers and int(numbers[2 if day_first else 1]) != moment.month:
            return None
        return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
