"""The result of a search for capacity: the answer, and each rate that was tried."""

from rich.text import Text

from flametune.engine.measure.board import Board
from flametune.tui import report
from flametune.tui.theme import FLAME, GREEN, RED, YELLOW
from flametune.tui.widgets.view import View, bar, table, wrapped

LONGEST_BAR = 60


class Rates(View):
    def draw(self, board: Board, width: int, height: int) -> list[Text]:
        if not (capacity := board.capacity):
            return []
        found = report.of_capacity(capacity)
        answer = wrapped(found.sentences[0], width, "bold")
        warnings = [line for warning in capacity.warnings for line in wrapped(warning, width, YELLOW)]
        header, *lines = table(found.tables[0], left=2)
        top = max(rate for rate, _ in capacity.tried)
        cells = min(width - header.cell_len - 2, LONGEST_BAR)
        rows = []
        for line, (rate, met) in zip(lines, capacity.tried, strict=True):
            colour = GREEN if capacity.held(rate, met) else RED
            if rate == capacity.requests_per_s:
                colour, line.style = FLAME, "bold"
            rows.append((rate, Text.assemble(line, "  ", bar(rate / top, cells, colour))))
        # The search closes in on its answer, so the earliest rates give way.
        room = max(height - len(answer) - len(warnings) - 2, 3)
        by_rate = sorted(rows[-room:], key=lambda row: row[0])
        return [*answer, Text(), header, *(line for _, line in by_rate), *warnings]
