"""The control panel, and the sentence on what the selected knob does."""

import textwrap

from rich.text import Text
from textual import events
from textual.message import Message

from flametune.engine.measure.board import Board
from flametune.engine.settings.knobs import KNOBS, Knob
from flametune.tui.theme import FAINT, FLAME, GREEN, INK, RAISED
from flametune.tui.widgets.view import View, spaced

ORDER = list(KNOBS.values())


class Knobs(View):
    class Clicked(Message):
        pass

    selected: Knob = ORDER[0]
    # How many knobs have scrolled out at the top.
    _above = 0

    def draw(self, board: Board, width: int, height: int) -> list[Text]:
        self._keep_selected_in_view(height)
        lines = []
        for knob in ORDER[self._above : self._above + height]:
            value, chosen = board.tuning.get(knob.name), knob is self.selected
            shown = knob.show(value) if board.tuning else "…"
            colour = (
                FAINT if value is None or (value == knob.off and not knob.numeric) else INK if knob.numeric else GREEN
            )
            label = Text.assemble(
                (knob.key, f"bold {FLAME}"), "▸" if chosen else " ", (knob.label, "bold" if chosen else "")
            )
            line = spaced(label, Text(shown, f"bold {colour}"), width)
            line.style = f"on {RAISED}" if chosen else ""
            lines.append(line)
        if height > len(ORDER) + 4:
            lines += [Text(), Text(self.selected.label, f"bold {FLAME}")]
            lines += [Text(line, FAINT) for line in textwrap.wrap(self.selected.help, width)]
            lines += [Text(), Text("↑↓ select  ←→ adjust", FAINT)]
        return lines

    def on_click(self, event: events.Click) -> None:
        if (offset := event.get_content_offset(self)) and self._above + offset.y < len(ORDER):
            self.selected = ORDER[self._above + offset.y]
            self.post_message(self.Clicked())

    def _keep_selected_in_view(self, height: int) -> None:
        row, hidden = ORDER.index(self.selected), max(len(ORDER) - height, 0)
        self._above = min(max(self._above, row - height + 1), row, hidden)
        counts = {"↑": self._above, "↓": hidden - self._above}
        more = " ".join(f"{arrow} {count} more" for arrow, count in counts.items() if count)
        if more != (self.border_subtitle or ""):
            self.border_subtitle = more


class Hint(View):
    """On a small terminal, the selected knob's sentence has a line of its own."""

    knob: Knob = ORDER[0]

    def draw(self, board: Board, width: int, height: int) -> list[Text]:
        return [Text.assemble((f" {self.knob.key}▸", f"bold {FLAME}"), (self.knob.help, FAINT))]
