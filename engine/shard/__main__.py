"""A shard process: its one argument is the socket that leads to the pool."""

import asyncio
import contextlib
import os
import socket
import sys
import traceback

from flametune.engine import clock
from flametune.engine.devices.cards import visible_cards
from flametune.engine.errors import InputError, RunError
from flametune.engine.wire.frames import LENGTH, Frames, frame
from flametune.engine.wire.messages import Down, Launch, Stage


def run(link: socket.socket, launch: Launch) -> None:
    """vLLM is imported only here, so that the pool hears from the shard at once."""
    link.sendall(frame(Stage("importing vLLM")))
    from flametune.engine.shard.server import Server
    from flametune.engine.shard.start import describe, engine_config, start_engine

    cards, config = visible_cards(), engine_config(launch)
    link.sendall(frame(Stage("loading the model" + (" and compiling (minutes the first time)" if cards else ""))))
    engine = start_engine(config)

    async def serve() -> None:
        reader, writer = await asyncio.open_connection(sock=link.dup())
        server = Server(engine, cards, launch, writer)
        writer.write(frame(describe(config, cards[0].name if cards else None)))
        tasks = [asyncio.create_task(work) for work in (server.listen(reader), server.watch())]
        ended, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        if error := ended.pop().exception():
            # Leave at once: closing the loop would wait on an engine that may never answer.
            give_up(link, error)
        os._exit(0)

    clock.run(serve())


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
        run(link, launch)
    except Exception as error:
        give_up(link, error)


if __name__ == "__main__":
    main()
