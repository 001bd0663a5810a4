"""The windows that open over the dashboard."""

import os
from pathlib import Path
from typing import ClassVar

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import BindingType
from textual.containers import Vertical, VerticalScroll
from textual.screen import ModalScreen
from textual.widgets import Input, Label, OptionList, Static

from flametune.engine.errors import RunError
from flametune.engine.measure.units import plain
from flametune.engine.settings.knobs import KNOBS
from flametune.engine.settings.presets import bundled, load_preset, save_preset
from flametune.engine.settings.schema import Preset
from flametune.tui.theme import FAINT, FLAME

NOTES = (
    "Each burst starts cold. One during which a knob changed is mixed, and is compared with nothing.",
    "The plots show the last minutes, with a toggled knob's key above its mark.",
    "TTFT is the time to the first token, TPOT the time per later token, and e2e the whole latency.",
    "Click a knob to toggle it, or a burst to make it the baseline.",
)


class Help(ModalScreen[None]):
    BINDINGS: ClassVar[list[BindingType]] = [("escape,question_mark,f1,q", "dismiss", "close")]

    def __init__(self, keys: list[tuple[str, str]]) -> None:
        super().__init__()
        self._keys = keys

    def compose(self) -> ComposeResult:
        knobs = [(knob.key, f"{knob.label}. {knob.help}") for knob in KNOBS.values()]
        with VerticalScroll(classes="dialog") as box:
            box.border_title, box.border_subtitle = "Help", "esc close"
            for key, meaning in (*self._keys, ("", ""), *knobs, ("", "")):
                yield Static(Text.assemble((f"{key:>7}  ", f"bold {FLAME}"), meaning))
            yield Static(Text("\n".join(NOTES), FAINT))


class Picker(ModalScreen[Preset]):
    """The bundled presets, and those in the working folder."""

    BINDINGS: ClassVar[list[BindingType]] = [("escape", "dismiss", "close")]

    def compose(self) -> ComposeResult:
        self._presets, labels = [], []
        for source in [*bundled(), *sorted(map(str, Path().glob("*.toml")))]:
            try:
                preset = load_preset(source)
            except RunError:
                continue  # Not every TOML file is a preset.
            self._presets.append(preset)
            labels.append(
                Text.assemble((f"{plain(str(source)):<10} ", "bold"), (plain(preset.description), FAINT), no_wrap=True)
            )
        options = OptionList(*labels, classes="dialog")
        options.border_title, options.border_subtitle = "Presets", "enter play · esc close"
        yield options

    def on_option_list_option_selected(self, event: OptionList.OptionSelected) -> None:
        self.dismiss(self._presets[event.option_index])


class Saver(ModalScreen[Path]):
    BINDINGS: ClassVar[list[BindingType]] = [("escape", "dismiss", "close")]

    def __init__(self, preset: Preset) -> None:
        super().__init__()
        self._preset = preset
        self._confirmed: Path | None = None

    def compose(self) -> ComposeResult:
        with Vertical(classes="dialog") as box:
            box.border_title, box.border_subtitle = "Save the settings as a preset", "enter save · esc close"
            yield Input(plain(f"{self._preset.name}-tuned.toml"), compact=True)
            yield Label(markup=False)

    def on_input_submitted(self, event: Input.Submitted) -> None:
        if not (name := event.value.strip()):
            return
        path = Path(os.path.expanduser(name if name.endswith(".toml") else f"{name}.toml"))
        if os.path.isfile(path) and path != self._confirmed:
            self._confirmed = path
            self.query_one(Label).update(plain(f"{path} exists. Press enter again to replace it."))
            return
        try:
            save_preset(self._preset, path, replace=path == self._confirmed)
        except (RunError, OSError) as error:
            self.query_one(Label).update(plain(str(error)))
        else:
            self.dismiss(path)
