"""One of the four main panels: a headline figure, its change from the baseline, and a plot."""

from rich.text import Text
from textual.renderables.digits import Digits

from flametune.engine.measure.board import Board
from flametune.engine.measure.panels import Panel
from flametune.tui.plot import area, round_up
from flametune.tui.report import flag
from flametune.tui.theme import FAINT, GREEN, INK, RED, YELLOW
from flametune.tui.widgets.view import View, spaced

# From this many rows up, the figure is drawn large.
TALL = 12
# A change smaller than this is not coloured as a gain or a loss.
NOISE = 0.005


class Figure(View):
    def __init__(self, panel: Panel, colour: str, tooltip: str) -> None:
        super().__init__(title=panel.title, tooltip=tooltip)
        self._panel, self._colour = panel, colour
        self.styles.border_title_color = colour

    def draw(self, board: Board, width: int, height: int) -> list[Text]:
        panel, row = self._panel, board.latest
        value = panel.value(row.summary) if row else None
        figure, unit = ("n/a" if row else "…", "") if value is None else panel.show(value)
        details = [Text(line, FAINT) for line in panel.details(row.summary, board)] if row else []
        details += [Text(), Text()]
        if height >= TALL:
            lines = [*self._large(figure, unit), self._change(board, " vs baseline"), *details[:2], Text()]
        else:
            headline = Text.assemble((figure, f"bold {self._colour}"), f" {unit}")
            lines = [spaced(headline, self._change(board, ""), width), details[0]]
        return lines + self._plot(board, width, height - len(lines), labelled=height >= TALL)

    def _large(self, figure: str, unit: str) -> list[Text]:
        if not figure[0].isdigit():
            return [Text(), Text(figure, FAINT), Text()]
        digits = figure.replace(",", "")
        drawn = "".join(part.text for part in self.app.console.render(Digits(digits, "bold")))
        lines = [Text.assemble((line[: Digits.get_width(digits)], self._colour)) for line in drawn.splitlines()]
        lines[-1].append(f" {unit}")
        return lines

    def _change(self, board: Board, suffix: str) -> Text:
        row = board.latest
        if row is None:
            return Text("measuring" if board.first_traffic is not None else "", FAINT)
        if (change := self._panel.change(board, row)) is None:
            return Text("baseline" if board.baseline(row) is row else flag(row.summary), FAINT)
        amount, words = change
        if abs(amount) < NOISE:
            return Text.assemble((f"≈ {words}", INK), (suffix, FAINT))
        colour = GREEN if (amount > 0) == self._panel.more_is_better else RED
        return Text.assemble((f"{'▲' if amount > 0 else '▼'} {words}", f"bold {colour}"), (suffix, FAINT))

    def _plot(self, board: Board, width: int, rows: int, *, labelled: bool) -> list[Text]:
        values, marks, span = self._panel.series(board, 2 * width)
        if board.latest and self._panel.value(board.latest.summary) is None:
            values = [None] * len(values)
        top = 1 if self._panel.is_share else round_up(max(value or 0 for value in values))
        keys = {point // 2: key for point, key in marks.items()}
        lines = []
        for at, cells in enumerate(area(values, top, max(rows - labelled, 1))):
            # Below its key a mark stands behind the plot, so that many toggles do not hide it.
            marked = {x: "┊" if at else key for x, key in keys.items() if not at or cells[x] == " "}
            line = Text("".join(marked.get(x, cell) for x, cell in enumerate(cells)), self._colour)
            for x in marked:
                line.stylize(f"bold {YELLOW}", x, x + 1)
            lines.append(line)
        if labelled:
            lines.append(spaced(Text(f"↑ {self._panel.scale(top)}", FAINT), Text(f"{span:.0f} s →", FAINT), width))
        return lines
