"""The dashboard's end of its driver."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable

from flametune.engine.driver.commands import AnyCommand
from flametune.engine.measure.events import AnyEvent, Listener, Stopped
from flametune.engine.measure.listener import SafeListener
from flametune.engine.process import Process
from flametune.engine.wire.frames import Frames, frame


@contextlib.asynccontextmanager
async def start_driver(listener: Listener, patience_s: float) -> AsyncIterator[Callable[[AnyCommand], None]]:
    """Yields the function that sends a command. On the way out, the driver gets `patience_s` to finish."""
    process, reader, writer = await Process.linked("driver", "flametune.engine.driver")
    tell, leaving = SafeListener(listener), False

    async def listen() -> None:
        events: Frames[AnyEvent] = Frames(AnyEvent)
        with contextlib.suppress(ConnectionError):
            while data := await reader.read(2**20):
                for event in events.feed(data):
                    tell(event)
        if not leaving:
            tell(Stopped(f"The driver ended: {process.cause()} (log: {process.log}).", 1))

    listening = asyncio.create_task(listen())
    try:
        yield lambda command: writer.write(frame(command))
    finally:
        leaving = True
        try:
            with contextlib.suppress(OSError):
                writer.write_eof()
            await asyncio.wait([listening], timeout=patience_s)
        finally:
            writer.close()
            process.stop()
