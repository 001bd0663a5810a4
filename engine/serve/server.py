"""Runs the endpoint until it is told to stop, and then drains."""

import asyncio
import contextlib
import gc
import importlib
import os
import socket
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import uvicorn

from flametune.engine.errors import InputError, RunError
from flametune.engine.experiment.rig import Rig
from flametune.engine.experiment.windows import windows
from flametune.engine.measure.events import TICK_S, Noted, Staged, State
from flametune.engine.measure.recording import Journal
from flametune.engine.model.reading import read_model, vllm_here
from flametune.engine.pool.backends import backend
from flametune.engine.serve.capture import Capture
from flametune.engine.serve.gate import Gate
from flametune.engine.serve.options import KEY_VARIABLE, Endpoint
from flametune.engine.settings.schema import Settings


class Server(uvicorn.Server):
    # The requests that were still open when the time to drain ran out.
    cut = 0

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        requests = list(self.server_state.tasks)
        await super().shutdown(sockets)
        self.cut = sum(request.cancelling() > 0 for request in requests)

    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Signals are the caller's to handle."""
        yield


def _import_routes() -> Any:
    with vllm_here():
        return importlib.import_module("flametune.engine.serve.app")


async def serve(rig: Rig, settings: Settings, endpoint: Endpoint, stop: asyncio.Event) -> None:
    if not backend(settings.pool.backend).embedded:
        raise InputError(f"Back end {settings.pool.backend} is a server already; serve needs local, ray or flame.")
    with endpoint.bind() as bound, contextlib.ExitStack() as closing:
        pool = await rig.use(settings)
        rig.tell(Staged("loading vLLM's OpenAI routes"))
        arguments, config = await asyncio.to_thread(read_model, tuple(pool.plan.flags()))
        routes = await asyncio.to_thread(_import_routes)
        capture = None
        if endpoint.capture:
            journal = Journal(Path(endpoint.capture), rig.tell, replace=endpoint.replace)
            capture = Capture(closing.enter_context(contextlib.closing(journal)))
        app = Gate(
            await routes.build_app(pool, arguments, config, capture), settings.serve, os.environ.get(KEY_VARIABLE)
        )
        server = Server(
            uvicorn.Config(
                app,
                lifespan="off",
                ws="none",
                log_level="warning",
                access_log=False,
                backlog=4096,
                timeout_graceful_shutdown=round(settings.serve.drain_s),
            )
        )
        gc.collect()
        gc.freeze()
        serving = asyncio.create_task(server.serve([bound]))
        closing.callback(serving.cancel)
        while not (server.started or serving.done()):
            await asyncio.sleep(0.01)
        host, port = bound.getsockname()[:2]
        url = f"http://{f'[{host}]' if ':' in host else host}:{port}/v1"
        rig.tell(Staged(f"serving on {url}", state=State.SERVING))
        with windows(rig, "live"):
            while not (stop.is_set() or pool.failure or serving.done()):
                await asyncio.sleep(TICK_S / 5)
            rig.tell(Noted("Finishing the open requests."))
            server.should_exit = True
            await serving
        if pool.failure:
            raise pool.failure
        if server.cut:
            raise RunError(f"serve.drain_s ran out and cut {server.cut:,} open requests; raise it to let them finish.")
