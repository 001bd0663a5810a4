"""A comparison's pairs and verdict, and a search's plot of throughput against latency."""

import itertools

from rich.text import Text

from flametune.engine.measure.board import Board
from flametune.engine.measure.objectives import OBJECTIVES
from flametune.engine.measure.results import Comparison, Trial
from flametune.engine.measure.units import duration, number, plain
from flametune.engine.settings.knobs import changes
from flametune.tui import report
from flametune.tui.theme import BLUE, FAINT, FLAME, LINE, YELLOW
from flametune.tui.widgets.view import View, spaced, table, wrapped

# From this width on, the table of pairs stands beside the figures.
SIDE_BY_SIDE = 124


class Pairs(View):
    def draw(self, board: Board, width: int, height: int) -> list[Text]:
        if not (comparison := board.comparison):
            return [Text("Starting the comparison …", FAINT)]
        arms = Text.assemble(
            ("A ", f"bold {BLUE}"), plain(comparison.a), ("   B ", f"bold {FLAME}"), plain(comparison.b)
        )
        closing = wrapped(report.verdict(comparison), width, "bold")
        closing += [line for warning in comparison.warnings for line in wrapped(warning, width, YELLOW)]
        room = height - 1 - len(closing)
        if width < SIDE_BY_SIDE:
            ratios = "  ".join(report.ratio(pair.ratio) for pair in comparison.pairs)
            pairs = Text.assemble(("B's gain in each pair  ", FAINT), ratios)
            return [arms, pairs, *_figures(comparison, room - 1), *closing]
        header, *rows = table(report.pairs_table(comparison))
        left, right = [header, *rows[-max(room - 1, 1) :]], _figures(comparison, room)
        beside = itertools.zip_longest(left, right, fillvalue=Text(" " * header.cell_len))
        return [arms, *(Text.assemble(pair, "      ", figure) for pair, figure in beside), *closing]


def _figures(comparison: Comparison, room: int) -> list[Text]:
    """Percentiles give way to the verdict, and always for all three times at once."""
    for statistics in (report.STATISTICS, ("mean", "p99"), ("mean",)):
        rows = report.figures_table(comparison, statistics)
        if len(rows) <= room:
            break
    return table(rows)


class Scatter(View):
    """The selected point is the best one, until the user picks another."""

    _picked: int | None = None

    def points(self) -> list[Trial]:
        return sorted((t for t in self.board.trials if t.score is not None), key=lambda t: t.latency_ms or 0)

    @property
    def selected(self) -> Trial | None:
        return next((trial for trial in self.points() if trial.number == self._picked), self.board.best_trial)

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
        objective = OBJECTIVES[board.objective]
        figures = [number(selected.requests_per_s, "req/s"), duration(selected.latency_ms)]
        if objective.name not in ("throughput", "latency_mean"):
            figures.append(f"{objective.name} {number(selected.score, objective.unit)}")
        closing = wrapped(f"◉ Trial {selected.number}: {', '.join(figures)}; {changes({}, selected.tuning)}", width)
        closing += wrapped(report.conclusion(board.search) if board.search else status, width, "bold")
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
