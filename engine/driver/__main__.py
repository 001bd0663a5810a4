"""Carries out the dashboard's commands, and sends it the event stream."""

import asyncio
import logging
import os
import socket
import sys
from collections import deque
from collections.abc import Awaitable, Callable

from flametune.engine import clock
from flametune.engine.driver.commands import AnyCommand, Cancel, Compare, Load, Pause, Tune, Turn
from flametune.engine.errors import RunError, first_line
from flametune.engine.experiment.burst import run_burst
from flametune.engine.experiment.compare import run_pairs
from flametune.engine.experiment.rig import Rig
from flametune.engine.measure.events import Loaded, Noted, Staged, State, Stopped
from flametune.engine.measure.objectives import is_paced
from flametune.engine.settings.knobs import KNOBS
from flametune.engine.settings.overrides import override
from flametune.engine.settings.presets import to_table
from flametune.engine.settings.schema import Step
from flametune.engine.wire.frames import Frames, frame

log = logging.getLogger(__name__)


class Driver:
    """It does one thing at a time; when that ends, bursts repeat."""

    def __init__(self, rig: Rig) -> None:
        self._rig = rig
        self._activity: asyncio.Task[None] | None = None
        self._steps: deque[Step] = deque()
        self._loading: Load | None = None
        self._paused = self._experimenting = self._serving = False
        self._stop = asyncio.Event()

    async def obey(self, command: AnyCommand) -> None:
        match command:
            case Turn(knobs):
                if self._experimenting:
                    await self._switch(None)
                try:
                    self._rig.tune(override(self._rig.settings, knobs, "knob").tuning)
                except RunError as error:
                    self._rig.tell(Noted(str(error), problem=True))
                    return
                if len(self._steps) > 1:
                    self._rig.tell(Noted("You took over, so the preset's other steps are not played."))
                self._steps.clear()
            case _ if self._serving:
                self._rig.tell(Noted("That is off while serving an endpoint."))
            case Load():
                self._loading, self._paused = command, False
                await self._switch(None)
            case Pause(paused):
                self._paused = paused
                # Starting the engines goes on, since a pause is no reason to do it twice.
                if not self._loading:
                    await self._switch(None)
            case Compare():
                await self._switch(lambda: self._compare(command))
            case Tune(trials):
                await self._switch(lambda: self._search(trials))
            case Cancel() if self._experimenting:
                await self._switch(None)

    async def finish(self) -> None:
        self._stop.set()
        if self._activity:
            if not (self._serving and self._rig.meter.tallies):
                self._activity.cancel()
            await asyncio.wait([self._activity])

    async def _switch(self, experiment: Callable[[], Awaitable[None]] | None) -> None:
        if self._activity:
            self._activity.cancel()
            await asyncio.wait([self._activity])
        self._activity = asyncio.create_task(self._act(experiment))

    async def _act(self, experiment: Callable[[], Awaitable[None]] | None) -> None:
        rig = self._rig
        try:
            if load := self._loading:
                await self._load(load)
            if experiment:
                self._steps.clear()
                await self._experiment(experiment)
            while not (self._paused or self._serving):
                step = self._steps[0] if self._steps else Step("", rig.settings)
                burst = await run_burst(rig, step.settings, step.name)
                if self._steps and self._steps[0] is step:
                    self._steps.popleft()
                if not burst.completed:
                    self._paused = True
                    rig.tell(Noted(" ".join(burst.warnings), problem=True))
            rig.tell(Staged("paused", state=State.PAUSED))
        except Exception as error:
            log.exception("The run stopped.")
            self._loading = None
            known = isinstance(error, RunError)
            rig.tell(
                Stopped(str(error) if known else f"Internal error: {first_line(error)}.", getattr(error, "status", 1))
            )

    async def _load(self, load: Load) -> None:
        rig, preset = self._rig, load.preset
        rig.tell(Loaded(preset.name, to_table(preset)))
        if load.endpoint:
            from flametune.engine.serve.server import serve

            self._serving = True
            await serve(rig, preset.settings, load.endpoint, self._stop)
            return
        self._steps = deque(preset.steps)
        await rig.check([step.settings for step in preset.play()])
        await rig.use(preset.play()[0].settings)
        self._loading = None

    async def _experiment(self, experiment: Callable[[], Awaitable[None]]) -> None:
        before, self._experimenting = self._rig.settings.tuning, True
        try:
            await experiment()
        except BaseException:
            self._rig.tune(before)
            raise
        finally:
            self._experimenting = False

    async def _compare(self, command: Compare) -> None:
        rig, knob = self._rig, KNOBS[command.knob]
        now = rig.settings
        a = Step(f"{knob.label.lower()} {knob.show(rig.pool.values()[knob.name])}", now)
        b = Step(f"{knob.label.lower()} {knob.show(command.value)}", override(now, {knob.name: command.value}))
        await run_pairs(rig, a, b, command.pairs)
        rig.tune(now.tuning)

    async def _search(self, trials: int) -> None:
        from flametune.engine.experiment.search import run_search

        settings = self._rig.settings
        objective = "goodput" if settings.slo and not is_paced(settings) else None
        await run_search(self._rig, settings, objective=objective, count=trials)


async def main(link: socket.socket) -> None:
    reader, writer = await asyncio.open_connection(sock=link)
    commands: Frames[AnyCommand] = Frames(AnyCommand)
    async with Rig(listener=lambda event: None if writer.is_closing() else writer.write(frame(event))) as rig:
        driver = Driver(rig)
        while data := await reader.read(2**20):
            for command in commands.feed(data):
                await driver.obey(command)
        await driver.finish()
    # A thread may still be importing or downloading, and nobody waits for its result.
    os._exit(0)


if __name__ == "__main__":
    clock.run(main(socket.socket(fileno=int(sys.argv[1]))))
