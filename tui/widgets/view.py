"""The base of every part: it turns a board into lines, and repaints only when they changed."""

import textwrap

from rich.text import Text
from textual.strip import Strip
from textual.widget import Widget

from flametune.engine.measure.board import Board
from flametune.tui.formats import aligned
from flametune.tui.theme import FAINT, LINE


class View(Widget):
    ALLOW_SELECT = False

    def __init__(self, id: str | None = None, title: str = "", tooltip: str | None = None) -> None:
        super().__init__(id=id)
        self.border_title, self.tooltip = title, tooltip
        self.board = Board()
        self._lines: list[Text] = []

    def draw(self, board: Board, width: int, height: int) -> list[Text]:
        raise NotImplementedError

    def show(self, board: Board | None = None) -> None:
        self.board = board or self.board
        width, height = self.size
        if width and height and (lines := self.draw(self.board, width, height)) != self._lines:
            self._lines = lines
            self.refresh()

    def on_resize(self) -> None:
        self.show()

    def render_line(self, y: int) -> Strip:
        line = self._lines[y].copy() if y < len(self._lines) else Text()
        line.truncate(self.size.width, overflow="ellipsis", pad=True)
        line.stylize_before(line.style)
        return Strip(line.render(self.app.console)).apply_style(self.rich_style)


def spaced(left: Text, right: Text, width: int) -> Text:
    """`left` and `right` at the two ends of a line; `left` gives way."""
    left = left.copy()
    left.truncate(max(width - right.cell_len - 1, 1), overflow="ellipsis", pad=True)
    return Text.assemble(left, " ", right)


def bar(share: float | None, cells: int, colour: str) -> Text:
    filled = round(min(share or 0, 1) * cells)
    return Text.assemble(("━" * filled, colour), ("─" * (cells - filled), LINE))


def table(rows: list[list[str]], left: int = 0) -> list[Text]:
    header, *body = aligned(rows, left)
    return [Text(header, FAINT), *map(Text, body)]


def wrapped(text: str, width: int, style: str = "") -> list[Text]:
    return [Text(line, style) for line in textwrap.wrap(text, width)]
