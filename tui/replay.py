"""The dashboard over a recording, with no engine."""

import asyncio
import os
import time
from bisect import bisect_right
from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar

from textual.binding import Binding, BindingType

from flametune.engine.measure.board import Board
from flametune.engine.measure.events import AnyEvent, Began, Compared, Concluded, Noted, Tried
from flametune.tui.dashboard import SHARED_KEYS, Dashboard
from flametune.tui.screenshot import save_screenshot
from flametune.tui.widgets.view import View

SPEEDS = (0.25, 0.5, 1, 2, 4, 8, 16, 64)


class Replay(Dashboard):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("space", "pause", "pause", tooltip="Pause or resume"),
        Binding("left", "seek(-10)", "back", tooltip="Go back 10 seconds"),
        Binding("right", "seek(10)", "on", tooltip="Go on 10 seconds"),
        Binding("shift+left", "seek(-120)", show=False, tooltip="Go back 2 minutes"),
        Binding("shift+right", "seek(120)", show=False, tooltip="Go on 2 minutes"),
        Binding("home", "seek(-1e9)", show=False, tooltip="Go to the start"),
        Binding("end", "seek(1e9)", show=False, tooltip="Go to the end"),
        Binding("minus", "speed(-1)", "slower", tooltip="Play slower"),
        Binding("plus", "speed(1)", "faster", tooltip="Play faster"),
        Binding("equals_sign", "speed(1)", show=False),
        *SHARED_KEYS,
    ]

    def __init__(self, events: Sequence[AnyEvent], speed: float = 1, *, cut_short: bool = False) -> None:
        super().__init__()
        self._events, self._speed, self._cut_short = events, speed, cut_short
        self._end = max((event.t for event in events), default=0.0)
        # Nobody wants to watch the engines start.
        self.position = next((event.t for event in events if isinstance(event, Began)), 0.0)
        self._folded, self._paused, self._drawn_at = 0, False, time.monotonic()

    def on_mount(self) -> None:
        self.call_after_refresh(self.redraw)

    def redraw(self) -> None:
        now = time.monotonic()
        if not self._paused:
            self.position = min(self.position + (now - self._drawn_at) * self._speed, self._end)
        self._drawn_at = now
        self._fold_to(bisect_right(self._events, self.position, key=lambda event: event.t))
        state = "paused" if self._paused else "end" if self.position >= self._end else f"{self._speed:g}×"
        self.title_line.clock = (
            f"replay {_clock(self.position)}/{_clock(self._end)} {state}" + " (cut short)" * self._cut_short
        )
        super().redraw()

    def action_pause(self) -> None:
        self.redraw()
        self._paused = not self._paused
        self.redraw()

    def action_seek(self, seconds: float) -> None:
        self.position = min(max(self.position + seconds, 0), self._end)
        self.redraw()

    def action_speed(self, direction: int) -> None:
        self._speed = next(
            (speed for speed in SPEEDS[::direction] if (speed - self._speed) * direction > 0), self._speed
        )
        self.redraw()

    def _fold_to(self, count: int) -> None:
        if count < self._folded:
            self.board, self._folded = Board(), 0
        for event in self._events[self._folded : count]:
            self.board.fold(event)
            if isinstance(event, Noted) and 0 < self.position - event.t < 1 and self.position < self._end:
                self.say(event.text, problem=event.problem)
        last = next(
            (
                event
                for event in reversed(self._events[self._folded : count])
                if isinstance(event, Compared | Tried | Concluded)
            ),
            None,
        )
        if last or not self._folded:
            self.reveal(self._part_for(last))
        self._folded = count

    def _part_for(self, event: AnyEvent | None) -> View | None:
        if isinstance(event, Compared):
            return self.pairs
        if isinstance(event, Concluded) and event.capacity:
            return self.rates
        return self.scatter if event else None


def shoot(events: Sequence[AnyEvent], path: Path, size: tuple[int, int], *, replace: bool = False) -> None:
    """Save the screen as it stands after all `events`, with no terminal."""

    async def draw() -> None:
        os.environ.pop("NO_COLOR", None)  # It is a wish about terminals, and would turn the picture grey.
        app = Replay(events)
        async with app.run_test(size=size) as pilot:
            app.action_seek(float("inf"))
            await pilot.pause()
            app.redraw()
            await pilot.pause()
            save_screenshot(app, path, replace=replace)

    asyncio.run(draw())


def _clock(seconds: float) -> str:
    return f"{int(seconds) // 60}:{int(seconds) % 60:02}"
