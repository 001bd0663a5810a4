"""Gives each request its time, and its place and delay in its session."""

import math

from flametune.engine.settings.schema import WorkloadSettings
from flametune.engine.workload.fields import Row
from flametune.engine.workload.records import RowError, field_name
from flametune.engine.workload.request import Request
from flametune.engine.workload.times import UNITS_S, Clock

MAX_DELAY_S = 7 * 86_400


class Timeline:
    def __init__(self, settings: WorkloadSettings, usual_unit: str = "ms") -> None:
        """`usual_unit` is that of the format's own fields for times."""
        self._settings, self._usual_unit = settings, usual_unit
        self._clock: Clock | None = None
        self._turns: dict[str, int] = {}
        self._last_time: float | None = None

    def clock(self, name: str) -> Clock:
        """The file's one clock. The first field with a time decides its usual unit."""
        if self._clock is None:
            load = self._settings
            self._clock = Clock(load.dates, unit=load.time_unit, usual_unit=self._unit_of(name))
        return self._clock

    def place(self, request: Request, row: Row, session: str | None = None) -> Request:
        """The session is the row's, unless one is given."""
        if (stamp := row.get("timestamp")) is not None:
            clock = self._clock or self.clock(row.name("timestamp"))
            request.at = self._last_time = clock.seconds(stamp)
        if "delay" in row:
            request.delay_s = self._delay_s(row)
        if session := session or session_of(row):
            turn = self._turns[session] = self._turns.get(session, -1) + 1
            request.turn, request.after = f"{session}-{turn}", f"{session}-{turn - 1}" if turn else None
            if turn and request.at is None:
                # It is offered with the row above, and then waits for the turn before.
                request.at = self._last_time
        elif request.delay_s:
            raise RowError(f"{row.name('delay')} needs a session to wait in; name one in workload.fields.session")
        return request

    def forget(self, session: str) -> None:
        self._turns.pop(session, None)

    def _delay_s(self, row: Row) -> float:
        delay, name = row.typed("delay", float), row.name("delay")
        if not (unit := self._settings.time_unit or self._unit_of(name)):
            raise RowError(f'{name} could be in either unit; set workload.time_unit = "s" or "ms"')
        delay_s: float = delay * UNITS_S[unit]
        if not (math.isfinite(delay_s) and 0 <= delay_s <= MAX_DELAY_S):
            raise RowError(f"{name} = {delay:g} must be from 0 to a week")
        return delay_s

    def _unit_of(self, path: str) -> str | None:
        name = path.rpartition(".")[2]
        if name.endswith(("_ms", "Ms")):
            return "ms"
        if self._usual_unit == "s" or name.endswith("_s"):
            return "s"
        return self._usual_unit if field_name(name) in ("timestamp", "delay") else None


def session_of(row: Row) -> str | None:
    session = row.get("session")
    return None if session is None or session == "" else f"session {session}"
