"""Servers or routers that the user already runs."""

import asyncio
import contextlib
import os
import re
import secrets
from typing import Any

import aiohttp
import numpy as np

from flametune.engine.errors import InputError, RunError, first_line
from flametune.engine.measure.events import Noted
from flametune.engine.model.shape import LLAMA, LLAMA_SHAPE, SMALL_MODEL
from flametune.engine.pool.openai import Client, Refused, request_body
from flametune.engine.pool.plan import DEFAULT_CONTEXT, Plan
from flametune.engine.pool.server import ServerShard
from flametune.engine.pool.shard import Backend, Owner, Shard
from flametune.engine.pool.stock import ROUTES
from flametune.engine.settings.schema import PoolSettings
from flametune.engine.wire.messages import Action, Ready
from flametune.engine.workload.request import Request

COLD = {"salt": "fresh cache_salt", "text": "fresh leading text", "reset": "cache reset"}
KV_TOKENS = re.compile(rb'^vllm:cache_config_info\{.*\bkv_cache_size_tokens="(\d+)"', re.MULTILINE)


def connect(settings: PoolSettings, index: int) -> Client:
    url = settings.urls[index].rstrip("/").removesuffix("/v1")
    return Client(url, os.environ.get(settings.api_key_env), settings.api_key_env)


class HttpShard(ServerShard):
    def __init__(self, index: int, owner: Owner) -> None:
        super().__init__(index, owner, connect(owner.plan.settings, index))
        self._fresh = secrets.token_hex(8)
        self._chat_only = False

    async def start(self) -> Ready:
        settings = self.owner.plan.settings
        try:
            honours_salt = await self._probe()
        except (aiohttp.ClientError, TimeoutError) as error:
            raise RunError(f"{self.client.url} does not answer: {first_line(error)}") from None
        self._method = settings.cold if settings.cold != "auto" else "salt" if honours_salt else "text"
        self.cold = COLD[self._method]
        limits = {"token_budget_limit": settings.token_budget_limit, "max_seqs_limit": settings.max_seqs_limit}
        return Ready(
            kv_tokens=await self._ask_kv_tokens() if settings.scheduler else None,
            limits={name: limit for name, limit in limits.items() if limit},
        )

    async def call(self, action: Action) -> bool:
        """These servers are not ours to stop, so they never sleep."""
        self._fresh = secrets.token_hex(8)
        if action != "reset" or self._method != "reset":
            return True
        if (answer := await self.client.ask("POST", ROUTES["reset"])) is None:
            raise RunError(f"{self.client.url} cannot reset its prefix cache; change pool.cold.")
        return bool(answer.get("success"))

    def body(self, request: Request) -> dict[str, Any]:
        body = self._plain_body(request)
        if self._method == "salt":
            body["cache_salt"] = self._fresh + (request.salt or "")
        elif self._method == "text":
            body |= _led_by(self._fresh, body)
        return body

    def _plain_body(self, request: Request) -> dict[str, Any]:
        body = request_body(request, self.model)
        if self._chat_only and isinstance(body.get("prompt"), str):
            body["messages"] = [{"role": "user", "content": body.pop("prompt")}]
        return body

    async def _probe(self) -> bool:
        """Learn how the server reports hits. Returns whether it honours a salt, which it would ignore in silence."""
        # A server that refuses a probe gets the method that always works, and its requests will say what is wrong.
        with contextlib.suppress(Refused):
            await self._find_route()
            self.reports_hits = await self._hits(None)
            return self.reports_hits and not await self._hits(self._fresh)
        return False

    async def _find_route(self) -> None:
        try:
            await self._hits(None)
        except Refused as refusal:
            if refusal.status not in (404, 405):
                raise
            self._chat_only = True
            await self._hits(None)
            self.owner.tell(Noted(f"{self.client.url} takes only chats, so a text goes as one message of a user."))

    async def _hits(self, salt: str | None) -> bool:
        request = Request("probe", f"{self._fresh} " + "salt " * 200, max_tokens=1, salt=salt)
        completion = await self.client.complete(self._plain_body(request), lambda _: None, lambda: None)
        return bool(completion.cached_tokens)

    async def _ask_kv_tokens(self) -> int | None:
        with contextlib.suppress(RunError):
            if sizes := KV_TOKENS.findall(await self.client.read("GET", "/metrics", within_s=10) or b""):
                return sum(map(int, sizes))
        self.owner.tell(Noted(f"{self.client.url}/metrics gives no KV size, so the scheduler assumes a large one."))
        return None


def _led_by(fresh: str, body: dict[str, Any]) -> dict[str, Any]:
    """The body's prompt with fresh tokens before it."""
    lead = f"[{fresh}] "
    if "messages" in body:
        first, *rest = body["messages"]
        content = first.get("content") or ""
        led = lead + content if isinstance(content, str) else [{"type": "text", "text": lead}, *content]
        return {"messages": [{**first, "content": led}, *rest]}
    if isinstance(body["prompt"], str):
        return {"prompt": lead + body["prompt"]}
    digits = np.array([1000 + int(digit, 16) for digit in fresh], np.int32)
    return {"prompt": np.concatenate([digits, body["prompt"]])}


async def _served_model(settings: PoolSettings, index: int) -> tuple[str, int | None]:
    """The model to ask this server for, and its context if the server tells."""
    async with contextlib.aclosing(connect(settings, index)) as client:
        listing = await client.ask("GET", "/v1/models")
    try:
        contexts = {model["id"]: model.get("max_model_len") for model in (listing or {"data": []})["data"]}
    except (KeyError, TypeError, AttributeError):
        raise RunError(f"{client.url}/v1/models does not answer with a list of models.") from None
    name = settings.model or LLAMA
    if len(contexts) == 1:
        [name] = contexts
    elif contexts and name not in contexts:
        raise InputError(f"{client.url} serves {', '.join(contexts)}; choose one with pool.model.")
    elif not (contexts or settings.model):
        raise InputError(f"{client.url} lists no models; name its model in pool.model.")
    return name, contexts.get(name)


class HttpBackend(Backend):
    may_schedule = True

    @classmethod
    def plan(cls, settings: PoolSettings) -> Plan:
        """The servers are asked for the model and its context, so its files are needed only for their tokenizer."""
        if not settings.urls:
            raise InputError('Back end http needs pool.urls, such as ["http://127.0.0.1:8000"].')
        served = [asyncio.run(_served_model(settings, index)) for index in range(len(settings.urls))]
        if len(names := dict.fromkeys(name for name, _ in served)) > 1:
            raise InputError(f"pool.urls serve different models: {', '.join(names)}.")
        contexts = [context for _, context in served if isinstance(context, int)]
        return Plan(
            settings=settings,
            device="remote" if settings.device == "auto" else settings.device,
            shards=len(settings.urls),
            name=served[0][0],
            model=LLAMA_SHAPE,
            tokenizer=settings.tokenizer or (SMALL_MODEL if settings.model in (None, LLAMA) else str(settings.model)),
            context=settings.max_model_len or min(contexts, default=DEFAULT_CONTEXT),
        )

    def shard(self, index: int) -> Shard:
        return HttpShard(index, self.owner)


BACKEND = HttpBackend
