"""The table of bursts and windows, with what changed between them."""

import itertools
from collections.abc import Callable

from rich.text import Text
from textual import events

from flametune.engine.measure.board import Board, Row
from flametune.engine.measure.panels import THROUGHPUT
from flametune.engine.measure.results import Summary
from flametune.engine.measure.units import duration, number, plain, share, size
from flametune.tui.report import flag
from flametune.tui.theme import FAINT, GREEN, RED, YELLOW
from flametune.tui.widgets.figure import NOISE
from flametune.tui.widgets.view import View

# Each column's title, the width of the table from which it shows, and its cell.
COLUMNS: tuple[tuple[str, int, Callable[[Summary], str]], ...] = (
    ("goodput", 120, lambda burst: number(burst.goodput_per_s)),
    ("reuse", 0, lambda burst: share(burst.reuse)),
    ("TTFT p50", 0, lambda burst: duration(burst.ttft_ms.p50)),
    ("TTFT p95", 140, lambda burst: duration(burst.ttft_ms.p95)),
    ("TTFT p99", 100, lambda burst: duration(burst.ttft_ms.p99)),
    ("TPOT p50", 0, lambda burst: duration(burst.tpot_ms.p50)),
    ("e2e p50", 150, lambda burst: duration(burst.latency_ms.p50)),
    ("e2e p95", 150, lambda burst: duration(burst.latency_ms.p95)),
    ("e2e p99", 0, lambda burst: duration(burst.latency_ms.p99)),
    ("wire", 110, lambda burst: " ".join(size(burst.wire_bytes))),
    ("GC max", 130, lambda burst: duration(burst.gc_max_ms)),
)
CELL = 9


class Bursts(View):
    _back = 0
    _shown: tuple[Row, ...] = ()

    def draw(self, board: Board, width: int, height: int) -> list[Text]:
        columns = [(title, cell) for title, least, cell in COLUMNS if width >= least]
        room = max(width - CELL * (len(columns) + 2) - 5, 6)
        self._back = max(min(self._back, len(board.rows) - height + 1), 0)
        self._shown = tuple(itertools.islice(reversed(board.rows), self._back, self._back + height - 1))[::-1]
        titles = "".join(f"{title:>{CELL}}" for title in ("req/s", "change", *(title for title, _ in columns)))
        lines = [Text(f"   # {'what changed':<{room}.{room}}{titles}", FAINT)]
        for row in self._shown:
            burst = row.summary
            label = Text(plain(("· " if burst.kind == "window" else "") + row.label))
            label.truncate(room, overflow="ellipsis", pad=True)
            cells = "".join(f"{cell(burst):>{CELL}}" for _, cell in columns)
            rate = (f"{number(burst.requests_per_s):>{CELL}}", "bold")
            lines.append(Text.assemble((f"{row.number:>4} ", FAINT), label, rate, _change(board, row), cells))
        last = board.rows[-1].summary if board.rows else None
        self.border_subtitle = f"{last.skipped:,} requests SKIPPED: too long or empty" if last and last.skipped else ""
        return lines

    def page(self, rows: int) -> None:
        self._back += rows
        self.show()

    def on_mouse_scroll_up(self) -> None:
        self.page(1)

    def on_mouse_scroll_down(self) -> None:
        self.page(-1)

    def on_click(self, event: events.Click) -> None:
        if (offset := event.get_content_offset(self)) and 0 < offset.y <= len(self._shown):
            self.board.set_baseline(self._shown[offset.y - 1])


def _change(board: Board, row: Row) -> tuple[str, str]:
    if change := THROUGHPUT.change(board, row):
        words, colour = change[1], "" if abs(change[0]) < NOISE else GREEN if change[0] > 0 else RED
    else:
        words, colour = (flag(row.summary), YELLOW) if flag(row.summary) else ("baseline", FAINT)
    return f"{words:>{CELL}}", colour
