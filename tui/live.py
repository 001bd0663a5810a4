"""The dashboard over running engines."""

import asyncio
import signal
from collections.abc import Callable
from pathlib import Path
from typing import ClassVar

from textual.binding import Binding, BindingType

from flametune.engine.driver import commands
from flametune.engine.driver.link import start_driver
from flametune.engine.errors import InputError, RunError
from flametune.engine.measure.events import AnyEvent, Listener, Noted, State, Stopped, Tick
from flametune.engine.settings.knobs import KNOBS, Value
from flametune.engine.settings.overrides import override
from flametune.engine.settings.presets import with_tuning
from flametune.engine.settings.schema import Preset
from flametune.tui.dashboard import SHARED_KEYS, Dashboard
from flametune.tui.dialogs import Picker, Saver

# How long the engines get to close by themselves on the way out.
CLOSING_S = 5
LOAD_ACTIONS = ("pause", "compare", "tune", "presets")


class Live(Dashboard):
    BINDINGS: ClassVar[list[BindingType]] = [
        *(
            Binding(
                knob.key,
                f"toggle_knob({name!r})",
                "toggle",
                show=knob.key == "1",
                key_display="1-9" if knob.key == "1" else None,
                tooltip=f"Toggle {knob.label.lower()}",
            )
            for name, knob in KNOBS.items()
        ),
        Binding("enter", "choose", show=False, tooltip="Toggle the selected knob, or apply the selected trial"),
        Binding("left", "adjust(-1)", show=False, tooltip="Lower the selected knob, or select the trial to the left"),
        Binding("right", "adjust(1)", show=False, tooltip="Raise the selected knob, or select the trial to the right"),
        Binding("space", "pause", "pause", tooltip="Pause or resume the bursts"),
        Binding("c", "compare", "compare", tooltip="Compare the selected knob, on against off, in five pairs"),
        Binding("t", "tune", "tune", tooltip="Search for the best knobs"),
        Binding("p", "presets", "presets", tooltip="Pick a preset"),
        Binding("w", "save", "save", tooltip="Save the settings as a preset"),
        *SHARED_KEYS,
    ]

    def __init__(
        self, load: commands.Load, record: Listener, parting_shot: Path | None = None, *, replace: bool = False
    ) -> None:
        super().__init__(parting_shot, replace=replace)
        self._load, self._record = load, record
        self._picked = self._listening = False
        self.send: Callable[[commands.AnyCommand], None] = lambda _: None

    async def drive(self) -> None:
        """Run until the user quits. Raises what ended the run, if anything did."""
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, self.exit)
        drain_s = self._load.preset.settings.serve.drain_s if self._load.endpoint else 0
        async with start_driver(self.take, CLOSING_S + drain_s) as self.send:
            self.send(self._load)
            await self.run_async()
        if self.failure:
            raise self.failure

    def on_mount(self) -> None:
        self._listening = True
        self.scatter.border_subtitle = "←→ select · enter apply · esc leave"
        self.pairs.border_subtitle = "e export · esc leave"

    def on_unmount(self) -> None:
        self._listening = False

    def take(self, event: AnyEvent) -> None:
        self._record(event)
        self.board.fold(event)
        # Once the user has worked here, an error must not take the screen away.
        in_use = self._listening and (self._picked or self.board.rows)
        if isinstance(event, Stopped) and not in_use:
            self.failure = (InputError if event.status == InputError.status else RunError)(event.text)
            self.exit()
        elif self._listening and isinstance(event, Stopped):
            self.say(event.text, problem=True)
        elif self._listening and isinstance(event, Noted):
            self.say(f"{event.text} {event.detail}".strip(), problem=event.problem)
        elif self._listening and not isinstance(event, Tick):
            self.redraw()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool | None:
        return not (self._load.endpoint and action in LOAD_ACTIONS) and super().check_action(action, parameters)

    def on_knobs_clicked(self) -> None:
        self.action_toggle_knob(self.knobs.selected.name)

    def action_toggle_knob(self, name: str) -> None:
        knob = self.knobs.selected = KNOBS[name]
        if (value := self._value()) is not None:
            self.send(commands.Turn({name: knob.toggled(value, self._limits())}))
        self.redraw()

    def action_choose(self) -> None:
        if not self.scatter.display:
            self.action_toggle_knob(self.knobs.selected.name)
        elif trial := self.scatter.selected:
            self.send(commands.Turn({name: value for name, value in trial.tuning.items() if value is not None}))
            self.reveal(None)

    def action_adjust(self, direction: int) -> None:
        knob = self.knobs.selected
        if self.scatter.display:
            self.scatter.move(direction)
        elif (value := self._value()) is not None:
            self.send(commands.Turn({knob.name: knob.moved(value, direction, self._limits())}))

    def action_pause(self) -> None:
        self.send(commands.Pause(self.board.run.state not in (State.PAUSED, State.STOPPED)))

    def action_compare(self) -> None:
        knob = self.knobs.selected
        if (value := self._value()) is not None:
            self.board.comparison = None
            self.send(commands.Compare(knob.name, knob.toggled(value, self._limits())))
            self.reveal(self.pairs)

    def action_tune(self) -> None:
        if self._started():
            self.send(commands.Tune())
            self.reveal(self.scatter)

    async def action_back(self) -> None:
        if self.pairs.display or self.scatter.display:
            self.send(commands.Cancel())
        await super().action_back()

    def action_presets(self) -> None:
        def play(preset: Preset | None) -> None:
            if preset:
                self._load, self._picked = commands.Load(preset), True
                self.send(self._load)
                self.reveal(None)

        self.push_screen(Picker(), play)

    def action_save(self) -> None:
        if self._started() and self.board.pool:
            preset, pool = self._load.preset, self.board.pool
            step = next((step for step in preset.steps if step.name == self.board.step), preset)
            settings = override(
                step.settings, {name: value for name, value in self.board.tuning.items() if value is not None}
            )
            saver = Saver(with_tuning(preset, settings, pool.limits, pool.hardware))
            self.push_screen(saver, lambda path: self.say(f"Saved {path}.") if path else None)

    def _limits(self) -> dict[str, int]:
        return self.board.pool.limits if self.board.pool else {}

    def _started(self) -> bool:
        if not self.board.tuning:
            self.say("The engines are still starting.")
        return bool(self.board.tuning)

    def _value(self) -> Value:
        """The selected knob's value, or None if it cannot be turned."""
        value = self.board.tuning.get(self.knobs.selected.name)
        if self._started() and value is None:
            self.say("This back end does not have that knob.")
        return value
