"""The pool's end of one shard: it starts the shard, talks to it, and starts it again when it fails."""

import asyncio
import time
from collections import deque
from collections.abc import Callable
from typing import Literal, Protocol

from flametune.engine.errors import InputError, RunError, first_line
from flametune.engine.measure.events import Listener, Noted, Reading, Staged, State
from flametune.engine.wire.frames import Frames, frame
from flametune.engine.wire.messages import Answer, Call, Down, FromShard, Launch, Progress, Pulse, Ready, Stage, ToShard

# A first start downloads and compiles.
START_S = 3600
RESTARTS = 5
FIRST_BACK_OFF_S = 0.5
LONGEST_BACK_OFF_S = 30


class Link(Protocol):
    """A byte stream to a shard process. This is all that an embedded back end provides."""

    # Where to read more when the shard fails.
    log: str
    # Whether the pool expects output soon, for links that must poll.
    busy: bool

    async def open(self) -> None: ...

    def send(self, data: bytes) -> None: ...

    async def receive(self) -> bytes:
        """Some bytes, or an exception if the shard is gone."""

    async def close(self) -> None: ...


class Owner(Protocol):
    def shard_up(self, index: int, ready: Ready) -> None: ...

    def shard_progress(self, index: int, progress: Progress) -> None: ...

    def shard_down(self, index: int) -> None: ...


class Shard:
    def __init__(self, launch: Launch, connect: Callable[[], Link], owner: Owner, tell: Listener) -> None:
        self._launch, self._connect, self._owner, self._tell = launch, connect, owner, tell
        self.index = launch.index
        self.link: Link | None = None
        self.reading = Reading()
        self.up = False
        self.failure: RunError | None = None
        # Set while the shard is up, and once it has failed for good.
        self.settled = asyncio.Event()
        self._answers: deque[asyncio.Future[bool]] = deque()
        self._task = asyncio.create_task(self._supervise())

    def send(self, message: ToShard) -> None:
        if self.link and self.up:
            self.link.send(frame(message))

    async def call(self, action: Literal["reset", "sleep", "wake"]) -> bool:
        """False if the shard refused, or went down before it answered."""
        await self.settled.wait()
        if not self.up:
            return False
        answer = asyncio.Future[bool]()
        self._answers.append(answer)
        self.send(Call(action))
        return await asyncio.shield(answer)

    async def close(self) -> None:
        self._task.cancel()
        await asyncio.wait([self._task])

    async def _supervise(self) -> None:
        failed_starts, back_off, has_run = 0, FIRST_BACK_OFF_S, False
        while self.failure is None:
            began = time.monotonic()
            error = await self._run_once()
            was_up, self.up, self.reading = self.up, False, Reading()
            self.settled.clear()
            while self._answers:
                self._answers.popleft().set_result(False)
            has_run, failed_starts = has_run or was_up, 0 if was_up else failed_starts + 1
            if not has_run or failed_starts >= RESTARTS:
                self.failure = error
                self.settled.set()
            if has_run:
                fate = "is given up" if self.failure else "restarts"
                self._tell(Noted(f"Shard {self.index} is down and {fate}.", problem=True, detail=str(error)))
                self._stage("down", State.DOWN)
                self._owner.shard_down(self.index)
                if time.monotonic() - began > 2 * LONGEST_BACK_OFF_S:
                    back_off = FIRST_BACK_OFF_S
                await asyncio.sleep(back_off)
                back_off = min(2 * back_off, LONGEST_BACK_OFF_S)

    async def _run_once(self) -> RunError:
        link = self.link = self._connect()
        self._stage("starting")
        try:
            await link.open()
            link.send(frame(self._launch))
            down = await self._listen(link)
        except Exception as error:  # Each transport raises its own kinds.
            down = Down(first_line(error), isinstance(error, InputError))
        finally:
            self.link = None
            await asyncio.shield(link.close())
        if down.bad_input:
            return InputError(down.reason.rstrip(".") + ".")
        return RunError(
            f"Shard {self.index}: {down.reason.rstrip('.')}" + (f" (log: {link.log})." if link.log else ".")
        )

    async def _listen(self, link: Link) -> Down:
        frames: Frames[FromShard] = Frames(FromShard)
        while True:
            patience = self._launch.hang_s if self.up else START_S
            try:
                async with asyncio.timeout(patience):
                    data = await link.receive()
            except TimeoutError:
                return Down(f"it said nothing for {patience:g} s")
            for message in frames.feed(data):
                match message:
                    case Progress():
                        self._owner.shard_progress(self.index, message)
                    case Pulse(reading):
                        self.reading = reading
                    case Answer(ok):
                        self._answers.popleft().set_result(ok)
                    case Stage(stage):
                        self._stage(stage)
                    case Ready():
                        self._owner.shard_up(self.index, message)
                        self.settled.set()
                        self._stage("ready", State.READY)
                    case Down():
                        return message

    def _stage(self, stage: str, state: State = State.PREPARING) -> None:
        self._tell(Staged(stage, self.index, state))
