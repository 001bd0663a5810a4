"""What surrounds a run on the command line: its progress, its files and its signals."""

import asyncio
import contextlib
import io
import os
import re
import resource
import signal
import sys
from collections.abc import Callable, Coroutine
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar

import orjson

from flametune.engine import clock
from flametune.engine.errors import InputError, RunError
from flametune.engine.files import check_writable
from flametune.engine.measure import events
from flametune.engine.measure.recording import Journal, Recorder
from flametune.engine.measure.units import number, plain, share

if TYPE_CHECKING:
    from flametune.engine.pool.flight import Flight

T = TypeVar("T")


class Session:
    def __init__(
        self,
        command: str,
        *,
        screenshot: Path | None,
        size: str,
        force: bool,
        record: Path | None = None,
        outputs: Path | None = None,
        also: Path | None = None,
        reads: tuple[str | Path | None, ...] = (),
    ) -> None:
        """Checks every destination at once. `also` is one more file that the command writes."""
        written = [path for path in (screenshot, record, outputs, also) if path]
        for path in written:
            check_writable(path, replace=force)
            if [other.resolve() for other in written].count(path.resolve()) > 1:
                raise InputError(f"{path} is named for two different outputs.")
            if path is not also and any(source and Path(source).resolve() == path.resolve() for source in reads):
                raise InputError(f"{path} is an input of this run; choose another name.")
        if screenshot and screenshot.suffix.lower() not in (".png", ".svg"):
            raise InputError(f"--screenshot {screenshot} must end in .png or .svg.")
        if not (cells := re.fullmatch(r"(\d+)[x×](\d+)", size)) or not (
            80 <= int(cells[1]) <= 500 and 24 <= int(cells[2]) <= 200
        ):
            raise InputError(f"--size {size} must lie between 80x24 and 500x200.")
        self.screenshot, self._size, self.force = screenshot, (int(cells[1]), int(cells[2])), force
        self.report: Callable[[events.Noted], None] = show_progress
        self.events: list[events.AnyEvent] = []
        self._t = 0.0
        self._lost_file = ""
        with contextlib.ExitStack() as closing:
            self._recorder = Recorder(record, command, self._report_loss, replace=force) if record else None
            if self._recorder:
                closing.callback(self._recorder.close)
            self._outputs = Journal(outputs, self._report_loss, replace=force) if outputs else None
            if self._outputs:
                closing.callback(self._outputs.close)
            self._closing = closing.pop_all()
        # Every open request may be a connection, and our children inherit the limit.
        most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 2**20), most))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, _: object) -> None:
        self._closing.close()
        if self.screenshot and self.events and not error:
            from flametune.tui.replay import shoot

            shoot(self.events, self.screenshot, self._size, replace=self.force)
        if self._lost_file and not error:
            raise RunError(f"{self._lost_file} could not be written whole.")

    def _report_loss(self, note: events.Noted) -> None:
        self._lost_file = note.lost_file
        self.report(note)

    def record(self, event: events.AnyEvent) -> None:
        self._t = event.t = max(self._t, event.t)
        if isinstance(event, events.Noted) and event.lost_file:
            self._lost_file = event.lost_file
        if self._recorder:
            self._recorder.write(event)

    def listen(self, event: events.AnyEvent) -> None:
        self.record(event)
        show_progress(event)
        if self.screenshot:
            self.events.append(event)

    def output(self, step: str, flight: "Flight") -> None:
        if self._outputs and not flight.outcome.error:
            line = {"step": step, "id": flight.request.id, "text": flight.outcome.text}
            self._outputs.append(orjson.dumps(line, option=orjson.OPT_APPEND_NEWLINE))

    def run(self, work: Coroutine[Any, Any, T], drain: Callable[[], bool] = lambda: False) -> T:
        """Run `work` to its end. A signal cancels it, unless `drain` says that it will end by itself."""

        async def guarded() -> T:
            task, caught = asyncio.ensure_future(work), []

            def stop(code: int) -> None:
                caught.append(code)
                if len(caught) > 1 or not drain():
                    task.cancel()

            for code in (signal.SIGINT, signal.SIGTERM):
                asyncio.get_running_loop().add_signal_handler(code, stop, code)
            try:
                return await task
            except RunError as error:
                self.record(events.Stopped(str(error), error.status))
                raise
            except asyncio.CancelledError:
                # The pool is closed by now. A thread may still be importing, and would hold up the exit.
                _say("flametune: interrupted.")
                for file in filter(None, (self._recorder, self._outputs)):
                    file.release_if_unused()
                os._exit(128 + caught[0])

        return clock.run(guarded())


def show_progress(event: events.AnyEvent) -> None:
    match event:
        case events.Planned() if event.limits:
            line = f"{event.model} on {event.hardware}, back end {event.backend}"
        case events.Staged(stage, shard):
            line = stage if shard is None else f"shard {shard}: {stage}"
        case events.Measured(summary):
            indent = "  " if summary.kind == "window" else ""
            line = f"{indent}{summary.name}: {number(summary.requests_per_s, 'req/s')}, KV reuse {share(summary.reuse)}"
            line += " (emulated)" * summary.emulated
        case events.Tried(trial) if trial.score is None:
            line = f"trial {trial.number}: ended early"
        case events.Noted():
            line = f"{event.text} {event.detail}".strip()
        case _:
            return
    _say(plain(line))


def _say(line: str) -> None:
    try:
        print(line, file=sys.stderr, flush=True)
    except OSError:
        # The unwritten line stays in the stream's buffer, where it would change the exit status.
        sys.stderr = io.TextIOWrapper(io.FileIO(os.devnull, "w"))
