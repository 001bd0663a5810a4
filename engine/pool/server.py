"""A shard that is reached over HTTP: a stock server or a router, ours or the user's."""

import asyncio
from typing import Any

import aiohttp

from flametune.engine.errors import RunError, first_line
from flametune.engine.pool.flight import Flight
from flametune.engine.pool.openai import Client, Completion, Refused, request_body
from flametune.engine.pool.shard import Owner, Shard
from flametune.engine.workload.request import Request

# With this, vLLM sends only a request's first token and its end, as our own shards do.
FIRST_AND_LAST = {"stream_interval": 2**30}


class ServerShard(Shard):
    # Whether a missing count of cached tokens means that there were none.
    reports_hits = False

    def __init__(self, index: int, owner: Owner, client: Client) -> None:
        super().__init__(index, owner)
        self.client, self.model = client, owner.plan.name
        self._tasks: dict[Flight, asyncio.Task[None]] = {}
        self._failure: asyncio.Future[Exception] = asyncio.Future()

    async def run(self) -> None:
        watching = asyncio.create_task(self.watch())
        watching.add_done_callback(self._notice)
        try:
            raise await self._failure
        finally:
            for task in (watching, *self._tasks.values()):
                task.cancel()
            self._tasks.clear()

    async def watch(self) -> None:
        """Raise when the server has failed, if that can be seen other than by a refused connection."""

    async def close(self) -> None:
        await self.client.aclose()

    def submit(self, flight: Flight) -> None:
        self._tasks[flight] = asyncio.create_task(self._send(flight))
        self._tasks[flight].add_done_callback(self._notice)

    def abort(self, flight: Flight) -> None:
        if task := self._tasks.pop(flight, None):
            task.cancel()

    def body(self, request: Request) -> dict[str, Any]:
        return request_body(request, self.model)

    def _notice(self, task: asyncio.Task[None]) -> None:
        error = None if task.cancelled() else task.exception()
        if isinstance(error, Exception) and not self._failure.done():
            self._failure.set_result(error)

    async def _send(self, flight: Flight) -> None:
        owner = self.owner
        try:
            completion = await self.client.complete(
                self.body(flight.request),
                sent=lambda size: owner.meter.sent(size, size, None),
                first_token=lambda: owner.started(flight),
            )
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError) as error:
            raise RunError(f"{self.client.url} does not answer: {first_line(error)}") from None
        except (aiohttp.ClientError, TimeoutError) as error:
            del self._tasks[flight]
            owner.retry(flight, f"{self.client.url}: {first_line(error)}")
        except Refused as refusal:
            del self._tasks[flight]
            if refusal.final:
                flight.outcome.rejected = refusal.status != 200
                owner.ended(flight, str(refusal))
            else:
                owner.retry(flight, str(refusal), refusal.busy_for_s)
        else:
            del self._tasks[flight]
            self._finish(flight, completion)

    def _finish(self, flight: Flight, completion: Completion) -> None:
        outcome, cached = flight.outcome, completion.cached_tokens
        outcome.text, outcome.output_tokens = "".join(completion.texts), completion.usage.get("completion_tokens", 0)
        outcome.cached_tokens = 0 if cached is None and self.reports_hits else cached
        self.owner.sized(flight, completion.usage.get("prompt_tokens", 0))
        self.owner.meter.prefilled(outcome)
        self.owner.ended(flight)
