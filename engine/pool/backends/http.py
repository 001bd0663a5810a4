"""Servers or routers that the user already runs."""

import os
import secrets
import time
from typing import Any

import numpy as np
import orjson

from flametune.engine.errors import InputError, RunError
from flametune.engine.measure.events import Noted, Staged, State
from flametune.engine.measure.meter import Outcome
from flametune.engine.pool.servers import Refused, ServerPool
from flametune.engine.settings.schema import PoolSettings
from flametune.engine.workload.request import Request


class HttpPool(ServerPool):
    @classmethod
    def count_gpus(cls, settings: PoolSettings) -> None:
        if not settings.urls:
            raise InputError('Back end http needs pool.urls, such as ["http://127.0.0.1:8000"].')

    async def start(self) -> None:
        settings = self.plan.settings
        self.urls = [url.rstrip("/").removesuffix("/v1") for url in settings.urls]
        if key := os.environ.get(settings.api_key_env):
            self.client.headers["Authorization"] = f"Bearer {key.strip()}"
        for index, url in enumerate(self.urls):
            try:
                served = [model["id"] for model in (await self.ask("GET", f"{url}/v1/models"))["data"]]
            except (KeyError, TypeError):
                raise RunError(f"{url}/v1/models does not answer with a list of models.") from None
            if served and self.model not in served:
                if len(served) > 1:
                    raise InputError(f"{url} serves {', '.join(served)}; choose one with pool.model.")
                self.model = self.plan.name = served[0]
            self.tell(Staged("ready", index, State.READY))
        self._method: str = settings.cold
        self._fresh = secrets.token_hex(8)
        if self._method == "auto":
            self._method = "salt" if all([await self._honours_salt(url) for url in self.urls]) else "text"
        self.cold = {"salt": "fresh cache_salt", "text": "fresh leading text", "reset": "cache reset"}[self._method]
        self.tell(Noted(f"Bursts are made cold by {self.cold}."))

    async def reset(self) -> None:
        await super().reset()
        self._fresh = secrets.token_hex(8)
        if self._method == "reset":
            await self.reset_caches()

    async def sleep(self) -> None:
        """These servers are not ours to stop."""

    async def wake(self) -> None:
        pass

    def body(self, request: Request) -> dict[str, Any]:
        body, lead = super().body(request), f"[{self._fresh}] "
        if self._method == "salt":
            body["cache_salt"] = self._fresh + (request.salt or "")
        elif self._method == "text" and "messages" in body:
            first, *rest = body["messages"]
            content = first.get("content") or ""
            led = lead + content if isinstance(content, str) else [{"type": "text", "text": lead}, *content]
            body["messages"] = [{**first, "content": led}, *rest]
        elif self._method == "text" and isinstance(body["prompt"], str):
            body["prompt"] = lead + body["prompt"]
        elif self._method == "text":
            digits = [1000 + int(digit, 16) for digit in self._fresh]
            body["prompt"] = np.concatenate([np.array(digits, np.int32), body["prompt"]])
        return body

    async def _honours_salt(self, url: str) -> bool:
        """A server that ignored the salt would run every burst but the first warm, and say nothing."""
        request = Request("probe", f"{self._fresh} " + "salt " * 200, max_tokens=1)
        hits = []
        for salt in ("a", "a", "b"):
            outcome = Outcome(time.monotonic())
            body = ServerPool.body(self, request) | {"cache_salt": self._fresh + salt}
            try:
                await self.exchange(f"{url}/v1/completions", orjson.dumps(body), outcome)
            except Refused:
                return False
            hits.append(bool(outcome.cached_tokens))
        return hits == [False, True, False]


POOL = HttpPool
