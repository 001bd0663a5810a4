"""Drives OpenAI-compatible servers: every request leaves the moment that it is due."""

import asyncio
import time
from typing import Any, ClassVar

import aiohttp
import orjson

from flametune.engine.errors import RunError, first_line
from flametune.engine.measure.events import Reading
from flametune.engine.measure.meter import Outcome
from flametune.engine.model.tokenizer import Chat
from flametune.engine.pool.base import Flight, Pool
from flametune.engine.pool.pinning import Pinning
from flametune.engine.schedule.scheduler import FATAL_STRIKES
from flametune.engine.schedule.tree import block_keys
from flametune.engine.workload.request import Request


class Refused(Exception):
    """The server answered, with an error."""


class ServerPool(Pool):
    knobs = frozenset({"affinity"})
    embedded = False
    # Added to every request.
    extras: ClassVar[dict[str, Any]] = {}

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.urls: list[str] = []
        self.model = self.plan.name
        self.up = list(range(self.plan.shards))
        self._pinning = Pinning(self.plan.shards)
        self._tasks: dict[Flight, asyncio.Task[None]] = {}
        # Under uvicorn's five seconds, so that we never write to a connection that it is closing.
        connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=2)
        timeout = aiohttp.ClientTimeout(total=None, sock_connect=60, sock_read=3600)
        self.client = aiohttp.ClientSession(
            connector=connector, timeout=timeout, headers={"Content-Type": "application/json"}
        )

    async def close(self) -> None:
        for flight in list(self._tasks):
            self.abort(flight)
            self.land(flight, "The pool was closed.")
        await self.client.close()

    async def reset(self) -> None:
        self._pinning = Pinning(self.plan.shards)

    async def reset_caches(self) -> None:
        for url in self.urls:
            # vLLM reports a refusal as HTTP 200, and refuses while aborted requests hold blocks.
            for _ in range(50):
                if (await self.ask("POST", f"{url}/reset_prefix_cache") or {}).get("success"):
                    break
                await asyncio.sleep(0.1)
            else:
                raise RunError(f"{url} did not confirm a reset of its prefix cache, so the burst would not start cold.")

    async def ask(self, method: str, url: str) -> Any:
        try:
            async with asyncio.timeout(600), self.client.request(method, url, raise_for_status=True) as response:
                return orjson.loads(await response.read() or b"null")
        except aiohttp.ClientResponseError as error:
            hint = f"; set the variable {self.plan.settings.api_key_env}" if error.status in (401, 403) else ""
            raise RunError(f"{url} answered {error.status} {error.message}{hint}.") from None
        except (aiohttp.ClientError, TimeoutError, orjson.JSONDecodeError) as error:
            raise RunError(f"{url} does not answer as expected: {first_line(error)}.") from None

    def readings(self) -> list[Reading]:
        return [Reading() for _ in range(self.plan.shards)]

    def submit(self, flight: Flight) -> None:
        self._tasks[flight] = asyncio.create_task(self._fly(flight))

    def abort(self, flight: Flight) -> None:
        if task := self._tasks.pop(flight, None):
            task.cancel()

    def body(self, request: Request) -> dict[str, Any]:
        prompt = request.made()
        body: dict[str, Any] = {"model": self.model, "max_tokens": request.max_tokens, "temperature": 0}
        if isinstance(prompt, Chat):
            body |= {
                "messages": prompt.messages,
                **({"tools": prompt.tools, "tool_choice": "none"} if prompt.tools else {}),
            }
        else:
            body["prompt"] = prompt
        optional = {"ignore_eos": request.ignore_eos, "cache_salt": request.salt}
        body |= {name: value for name, value in optional.items() if value}
        return body | {
            "stream": True,
            "stream_options": {"include_usage": True},
            **self.extras,
            **(request.sampling or {}),
        }

    async def recover(self, server: int) -> None:
        """Called when a connection to `server` broke; returns once some server is worth trying."""

    async def _fly(self, flight: Flight) -> None:
        request, outcome = flight.request, flight.outcome
        body = self.body(request)
        data = orjson.dumps(body, option=orjson.OPT_SERIALIZE_NUMPY)
        path = "/v1/chat/completions" if "messages" in body else "/v1/completions"
        error: str | None = None
        for attempt in range(FATAL_STRIKES):
            if not self.up:
                await self.recover(outcome.shard)
            if self.failure:
                error = str(self.failure)
                break
            outcome.shard, outcome.first = self._route(request, body, attempt), None
            self.meter.sent(len(data), len(data), None)
            try:
                await self.exchange(self.urls[outcome.shard] + path, data, outcome)
            except Refused as refusal:
                error = str(refusal)
                if outcome.rejected:
                    break
            except (aiohttp.ClientError, TimeoutError) as broken:
                error = f"{self.urls[outcome.shard]}: {first_line(broken)}"
            else:
                error = None
                self.meter.prefilled(outcome)
                break
            self.meter.fault()
            await self.recover(outcome.shard)
        del self._tasks[flight]
        self.land(flight, error)

    def _route(self, request: Request, body: dict[str, Any], attempt: int) -> int:
        up = self.up or [0]
        if not self.tuning.affinity or self.plan.shards == 1 or attempt > 1:
            return self._pinning.next_in_turn(up)
        if request.document is not None:
            return self._pinning.by_label(request.document, request.tokens, up)
        prompt = body.get("prompt", body.get("messages"))
        data = orjson.dumps(prompt) if isinstance(prompt, str | list) else prompt.tobytes()  # type: ignore[union-attr]
        return self._pinning.by_prefix(block_keys(data, request.salt), request.tokens, up)

    async def exchange(self, url: str, data: bytes, outcome: Outcome) -> None:
        texts, pending, usage, finished = [], b"", None, False
        async with self.client.post(url, data=data) as response:
            if response.status != 200:
                outcome.rejected = response.status < 500
                raise Refused(f"{url} answered {response.status}: {(await response.text(errors='replace'))[:300]}")
            async for chunk in response.content.iter_any():
                *lines, pending = (pending + chunk).split(b"\n")
                for line in lines:
                    if not line.startswith(b"data:") or b"{" not in line[:8]:
                        continue
                    try:
                        event = orjson.loads(line[5:])
                    except orjson.JSONDecodeError:
                        raise Refused(f"{url} sent an event that is not JSON") from None
                    if "error" in event:
                        raise Refused(f"{url} reported: {str(event['error'])[:300]}")
                    usage = event.get("usage") or usage
                    for choice in event.get("choices") or ():
                        delta = choice.get("delta") or {}
                        texts.append(choice.get("text") or delta.get("content") or "")
                        finished = finished or bool(choice.get("finish_reason"))
                        # A chat stream opens with the role, which some servers send before any token exists.
                        if outcome.first is None and (texts[-1] or "role" not in delta):
                            outcome.first = time.monotonic()
                            self.meter.started()
        if not finished:
            raise Refused(f"{url} ended its stream before the completion was finished")
        if not usage:
            outcome.rejected = True
            raise Refused(f"{url} reports no token usage, although stream_options asks for it")
        outcome.text = "".join(texts)
        outcome.prompt_tokens, outcome.output_tokens = (
            usage.get("prompt_tokens", 0),
            usage.get("completion_tokens", 0),
        )
        outcome.cached_tokens = (usage.get("prompt_tokens_details") or {}).get("cached_tokens")
