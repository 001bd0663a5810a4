"""The screen that live runs and replays share."""

import itertools
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from textual.app import App, ComposeResult, SystemCommand
from textual.binding import Binding
from textual.containers import Container, Horizontal
from textual.screen import Screen
from textual.widgets import Footer

from flametune.engine.errors import RunError
from flametune.engine.files import create
from flametune.engine.measure.board import Board
from flametune.engine.measure.events import TICK_S
from flametune.engine.measure.panels import INPUT, PAUSE, REUSE, THROUGHPUT
from flametune.engine.measure.units import plain
from flametune.tui import report
from flametune.tui.dialogs import Help
from flametune.tui.formats import WRITERS
from flametune.tui.screenshot import save_screenshot
from flametune.tui.theme import BLUE, FLAME, GREEN, THEME, VIOLET
from flametune.tui.widgets.bursts import Bursts
from flametune.tui.widgets.experiments import Pairs, Scatter
from flametune.tui.widgets.figure import Figure
from flametune.tui.widgets.knobs import ORDER, Hint, Knobs
from flametune.tui.widgets.rates import Rates
from flametune.tui.widgets.shards import Shards
from flametune.tui.widgets.title import Title
from flametune.tui.widgets.view import View

# Listed after each dashboard's own keys.
SHARED_KEYS = [
    Binding("up", "select(-1)", show=False, tooltip="Select the knob above"),
    Binding("down", "select(1)", show=False, tooltip="Select the knob below"),
    Binding("b", "baseline", "baseline", show=False, tooltip="Make the latest burst the baseline"),
    Binding("pageup", "page(3)", show=False, tooltip="Show earlier bursts"),
    Binding("pagedown", "page(-3)", show=False, tooltip="Show later bursts"),
    Binding("e", "export", show=False, tooltip="Export the bursts as JSON, CSV and Markdown"),
    Binding("escape", "back", show=False, tooltip="Leave a comparison or a search"),
    Binding("s", "shoot", "shot", tooltip="Save a screenshot as PNG and SVG"),
    Binding("question_mark", "help", "help", tooltip="Show the help"),
    Binding("f1", "help", show=False),
    Binding("q", "quit", "quit", tooltip="Quit"),
    Binding("ctrl+c", "quit", show=False, priority=True),
]


class Dashboard(App[None]):
    CSS_PATH = Path(__file__).with_name("dashboard.tcss")
    HORIZONTAL_BREAKPOINTS = [(0, "-narrow"), (124, "-wide")]  # noqa: RUF012
    VERTICAL_BREAKPOINTS = [(0, "-short"), (36, "-tall")]  # noqa: RUF012

    def __init__(self, parting_shot: Path | None = None, *, replace: bool = False) -> None:
        """`parting_shot` is saved on the way out, over an existing file only with `replace`."""
        super().__init__()
        self.register_theme(THEME)
        self.theme = THEME.name
        self.board = Board()
        self._parting_shot, self._replace = parting_shot, replace
        self.failure: RunError | None = None
        self.title_line, self.hint = Title(), Hint()
        self.knobs = Knobs(title="Tuning")
        self.bursts = Bursts(title="Bursts")
        self.pairs, self.scatter = Pairs(title="Comparison"), Scatter(title="Search")
        self.rates = Rates(title="Capacity")
        self._figures = [
            Figure(THROUGHPUT, FLAME, "Requests a second in the latest clean burst. The plot counts first tokens."),
            Figure(
                REUSE, GREEN, "Prompt tokens that vLLM found cached. The ceiling is what an unlimited cache would find."
            ),
            Figure(INPUT, BLUE, "Bytes that crossed to the shards, and how many they were before compression."),
            Figure(PAUSE, VIOLET, "The longest pause of Python's garbage collector in any shard."),
        ]
        self._shards = Shards(title="Shards", tooltip="batch: the share of the token budget that vLLM's steps use.")

    def compose(self) -> ComposeResult:
        yield self.title_line
        with Horizontal(id="top"):
            yield self.knobs
            yield Container(*self._figures, id="figures")
        yield from (self.hint, self._shards, self.pairs, self.scatter, self.rates, self.bursts)
        yield Footer(show_command_palette=False, compact=True)

    def on_mount(self) -> None:
        self._main = self.screen
        self._views = list(self.query(View))
        self.set_interval(TICK_S, self.redraw)

    def redraw(self) -> None:
        self.hint.knob = self.knobs.selected
        for view in self._views:
            view.show(self.board)

    def reveal(self, part: View | None) -> None:
        """Show one experiment's part, or none."""
        for one in (self.pairs, self.scatter, self.rates):
            one.display = one is part
        self._main.set_class(part is not None, "-experiment")
        self.refresh_bindings()

    def say(self, text: str, *, problem: bool = False) -> None:
        self.notify(
            plain(text), severity="error" if problem else "information", timeout=12 if problem else 4, markup=False
        )

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool | None:
        return action in ("quit", "command_palette") or len(self.screen_stack) == 1

    def get_system_commands(self, screen: Screen[Any]) -> Iterable[SystemCommand]:
        for key, binding in self._explained():
            yield SystemCommand(binding.tooltip, f"key: {key}", lambda action=binding.action: self.run_action(action))

    def action_select(self, direction: int) -> None:
        self.knobs.selected = ORDER[(ORDER.index(self.knobs.selected) + direction) % len(ORDER)]
        self.redraw()

    def action_baseline(self) -> None:
        if self.board.latest:
            self.board.set_baseline(self.board.latest)
            self.redraw()

    def action_page(self, rows: int) -> None:
        self.bursts.page(rows)

    async def action_back(self) -> None:
        self.reveal(None)

    def action_help(self) -> None:
        keys = [
            (key, binding.tooltip) for key, binding in self._explained() if not binding.action.startswith("toggle_knob")
        ]
        self.push_screen(Help([*keys, ("^p", "Open the command palette")]))

    def action_shoot(self) -> None:
        try:
            paths = _unused_names(".png", ".svg")
            for path in paths:
                save_screenshot(self, path)
        except RunError as error:
            self.say(str(error), problem=True)
        else:
            self.say(f"Saved {paths[0]} and its SVG.")

    def action_export(self) -> None:
        found = report.of_steps([row.summary for row in self.board.rows])
        if self.pairs.display and self.board.comparison:
            found = report.of_comparison(self.board.comparison)
        try:
            paths = _unused_names(".json", ".csv", ".md")
            for path, kind in zip(paths, ("json", "csv", "markdown"), strict=True):
                with create(path) as file:
                    file.write(f"{WRITERS[kind](found)}\n".encode())
        except RunError as error:
            self.say(str(error), problem=True)
        else:
            self.say(f"Saved {paths[0]}, with its CSV and Markdown.")

    async def action_quit(self) -> None:
        if self._parting_shot:
            try:
                save_screenshot(self, self._parting_shot, replace=self._replace)
            except RunError as error:
                self.failure = error
        self.exit()

    def _explained(self) -> list[tuple[str, Binding]]:
        return [(self.get_key_display(b), b) for b in Binding.make_bindings(self.BINDINGS) if b.tooltip]


def _unused_names(*suffixes: str) -> list[Path]:
    stamp = time.strftime("flametune-%Y%m%d-%H%M%S")
    names = ([Path(f"{stamp}{f'-{n}' if n else ''}{suffix}") for suffix in suffixes] for n in itertools.count())
    return next(paths for paths in names if not any(path.exists() for path in paths))
