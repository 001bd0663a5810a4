"""A comparison's pairs and verdict, and a search's plot of throughput against latency."""

import textwrap

from rich.text import Text

from flametune.engine.measure.board import Board
from flametune.engine.measure.results import Trial
from flametune.engine.measure.units import duration, number, plain
from flametune.engine.settings.knobs import changes
from flametune.tui import report
from flametune.tui.theme import BLUE, FAINT, FLAME, LINE, YELLOW
from flametune.tui.widgets.view import View, spaced, table


class Pairs(View):
    def draw(self, board: Board, width: int, height: int) -> list[Text]:
        if not (comparison := board.comparison):
            return [Text("Starting the comparison …", FAINT)]
        pairs, figures = report.of_comparison(comparison).tables
        lines = [
            Text.assemble(("A ", f"bold {BLUE}"), plain(comparison.a), ("   B ", f"bold {FLAME}"), plain(comparison.b))
        ]
        closing = [Text(line, "bold") for line in textwrap.wrap(report.verdict(comparison), width)]
        closing += [Text(line, YELLOW) for warning in comparison.warnings for line in textwrap.wrap(warning, width)]
        if width >= 110:
            left, right = table(pairs), table(figures)
            left += [Text(" " * left[0].cell_len)] * (len(right) - len(left))
            right += [Text()] * (len(left) - len(right))
            return [*lines, *(Text.assemble(a, "      ", b) for a, b in zip(left, right, strict=True)), *closing]
        return [*lines, *table(pairs), Text(), *table(figures), Text(), *closing]


class Scatter(View):
    """The selected point is the best one, until the user picks another."""

    _picked: int | None = None

    def points(self) -> list[Trial]:
        return sorted((t for t in self.board.trials if t.score is not None), key=lambda t: t.latency_ms or 0)

    @property
    def selected(self) -> Trial | None:
        points = self.points()
        return next(
            (t for t in points if t.number == self._picked), max(points, key=lambda t: t.score or 0, default=None)
        )

    def move(self, direction: int) -> None:
        if selected := self.selected:
            points = self.points()
            self._picked = points[(points.index(selected) + direction) % len(points)].number
            self.show()

    def draw(self, board: Board, width: int, height: int) -> list[Text]:
        if not (selected := self.selected):
            return [Text("Running the first trial …", FAINT)]
        points = self.points()
        status = f"{len(board.trials)} trials for {board.objective}, {len(board.trials) - len(points)} ended early."
        about = (
            f"◉ Trial {selected.number}: {number(selected.requests_per_s)} req/s, {duration(selected.latency_ms)}; "
            f"{changes({}, selected.tuning)}"
        )
        closing = [Text(line) for line in textwrap.wrap(about, width)]
        closing += [
            Text(line, "bold")
            for line in textwrap.wrap(report.conclusion(board.search) if board.search else status, width)
        ]
        rows, columns = max(height - len(closing) - 1, 2), width - 14
        xs, ys = [t.latency_ms or 0 for t in points], [t.requests_per_s or 0 for t in points]
        grid = [[Text(" ")] * columns for _ in range(rows)]
        for trial in (*points, selected):
            x, y = _place(trial.latency_ms or 0, xs, columns), _place(trial.requests_per_s or 0, ys, rows)
            grid[rows - 1 - y][x] = Text("◉", f"bold {FLAME}") if trial is selected else Text("●", BLUE)
        labels = [number(max(ys), "req/s"), *[""] * (rows - 2), number(min(ys), "req/s")]
        lines = [
            Text.assemble((f"{label:>12} ", FAINT), ("│", LINE), *cells)
            for label, cells in zip(labels, grid, strict=True)
        ]
        axis = spaced(Text(f"{'':14}{duration(min(xs))}  mean latency →", FAINT), Text(duration(max(xs)), FAINT), width)
        return [*lines, axis, *closing]


def _place(value: float, among: list[float], cells: int) -> int:
    low, high = min(among), max(among)
    return round((value - low) / (high - low) * (cells - 1)) if high > low else cells // 2
