"""The top line: what runs where, and how far it has got."""

from rich.text import Text

from flametune.engine.measure.board import Board
from flametune.engine.measure.units import plain
from flametune.tui.theme import FAINT, FLAME, GROUND, YELLOW
from flametune.tui.widgets.view import View, bar, spaced


class Title(View):
    # Set by replay, in place of the burst's progress.
    clock = ""

    def draw(self, board: Board, width: int, height: int) -> list[Text]:
        left = Text.assemble((" flametune ", f"bold {GROUND} on {FLAME}"))
        if pool := board.pool:
            if pool.emulated:
                left.append(" EMULATED ", f"bold {GROUND} on {YELLOW}")
            left.append(plain(f" {pool.layout}"), "bold")
            left.append(plain(f" · {pool.backend}" if pool.backend != "local" else ""))
        if board.loaded:
            left.append(" · preset " if width >= 100 else " · ", FAINT).append(plain(board.loaded.name))
        if pool:
            left.append(plain(f" · {pool.model.rstrip('/').rpartition('/')[2]}"), FAINT)
        if self.clock:
            right = Text(self.clock, FLAME)
        elif burst := board.burst:
            done = min(board.finished / max(burst.requests, 1), 1)
            name = plain(f" {burst.name[:24]}") if burst.name and width >= 120 else ""
            right = Text.assemble(
                f"burst {board.bursts}", (name, FAINT), " ", bar(done, 20 if width >= 120 else 6, FLAME)
            )
        else:
            right = Text(plain(board.run.stage), YELLOW)
        return [spaced(left, right.append(" "), width)]
