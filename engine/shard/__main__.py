"""A shard process: its one argument is the socket that leads to the pool."""

import asyncio
import contextlib
import os
import socket
import sys
import traceback
from typing import Any

import uvloop

from flametune.engine.errors import InputError, RunError
from flametune.engine.shard.start import start_engine
from flametune.engine.wire.frames import LENGTH, Frames, frame
from flametune.engine.wire.messages import Down, Launch, Stage


async def serve(link: socket.socket, *parts: Any) -> None:
    from flametune.engine.shard.server import Server

    reader, writer = await asyncio.open_connection(sock=link.dup())
    engine, card, hang_s, ready = parts
    server = Server(engine, card, hang_s, writer)
    writer.write(frame(ready))
    tasks = [asyncio.create_task(work) for work in (server.listen(reader), server.watch())]
    ended, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    if error := ended.pop().exception():
        # Leave at once: closing the loop would wait on an engine that may never answer.
        give_up(link, error)
    os._exit(0)


def give_up(link: socket.socket, error: BaseException) -> None:
    """Tell the pool what we know. For any other error, it finds the cause in the log."""
    traceback.print_exception(error)
    if isinstance(error, RunError):
        with contextlib.suppress(OSError):
            link.sendall(frame(Down(str(error), isinstance(error, InputError))))
    os._exit(1)


def main() -> None:
    link = socket.socket(fileno=int(sys.argv[1]))
    link.setblocking(True)
    head = link.recv(LENGTH.size, socket.MSG_WAITALL)
    frames: Frames[Launch] = Frames(Launch)
    [launch] = frames.feed(head + link.recv(LENGTH.unpack(head)[0], socket.MSG_WAITALL))
    try:
        engine, card, ready = start_engine(launch, lambda stage: link.sendall(frame(Stage(stage))))
        uvloop.run(serve(link, engine, card, launch.hang_s, ready))
    except Exception as error:
        give_up(link, error)


if __name__ == "__main__":
    main()
