"""A client for streamed OpenAI completions."""

import asyncio
import contextlib
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import aiohttp
import orjson

from flametune.engine.errors import RunError, first_line
from flametune.engine.model.tokenizer import Chat
from flametune.engine.workload.request import Request

BUSY = (429, 503)
# What a chat's delta holds once a token exists.
TOKEN_FIELDS = ("content", "reasoning", "reasoning_content", "tool_calls")


class Refused(Exception):
    """The server answered, with an error. `final` if another try would end the same way."""

    def __init__(
        self, message: str, *, final: bool = False, status: int = 200, busy_for_s: float | None = None
    ) -> None:
        super().__init__(message)
        self.final, self.status, self.busy_for_s = final, status, busy_for_s


@dataclass
class Completion:
    texts: list[str] = field(default_factory=list)
    has_token: bool = False
    finish_reason: str | None = None
    usage: dict[str, Any] = field(default_factory=dict)

    @property
    def cached_tokens(self) -> int | None:
        cached: int | None = (self.usage.get("prompt_tokens_details") or {}).get("cached_tokens")
        return cached

    def add(self, event: dict[str, Any]) -> None:
        self.usage = event.get("usage") or self.usage
        for choice in event.get("choices") or ():
            delta = choice.get("delta") or {}
            self.texts.append(choice.get("text") or delta.get("content") or "")
            self.finish_reason = choice.get("finish_reason") or self.finish_reason
            # A chat stream opens with the role, which some servers send before any token exists.
            self.has_token = self.has_token or not delta.get("role") or any(map(delta.get, TOKEN_FIELDS))


def request_body(request: Request, model: str) -> dict[str, Any]:
    prompt = request.made()
    optional = {"ignore_eos": request.ignore_eos, "cache_salt": request.salt}
    return {
        "model": model,
        **(prompt.body() if isinstance(prompt, Chat) else {"prompt": prompt}),
        "max_tokens": request.max_tokens,
        "temperature": 0,
        **{name: value for name, value in optional.items() if value},
        "stream": True,
        "stream_options": {"include_usage": True},
        **(request.sampling or {}),
    }


class Client:
    def __init__(self, url: str, key: str | None = None, key_variable: str = "") -> None:
        self.url, self._key_variable = url, key_variable
        headers = {"Content-Type": "application/json"} | ({"Authorization": f"Bearer {key.strip()}"} if key else {})
        self._session = aiohttp.ClientSession(
            # Under uvicorn's five seconds, so that we never write to a connection that it is closing.
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=2),
            timeout=aiohttp.ClientTimeout(total=None, sock_connect=60, sock_read=3600),
            headers=headers,
        )

    async def aclose(self) -> None:
        await self._session.close()

    async def read(self, method: str, path: str, within_s: float = 600) -> bytes | None:
        """The answer's body, or None if the server has no such route."""
        url = self.url + path
        try:
            async with asyncio.timeout(within_s), self._session.request(method, url) as response:
                if response.status in (404, 405):
                    return None
                if not response.ok:
                    raise RunError(f"{url} answered {response.status} {response.reason}{self._hint(response.status)}.")
                return await response.read()
        except (aiohttp.ClientError, TimeoutError) as error:
            raise RunError(f"{url} does not answer: {first_line(error)}.") from None

    async def ask(self, method: str, path: str) -> Any:
        try:
            return orjson.loads(await self.read(method, path) or b"null")
        except orjson.JSONDecodeError:
            raise RunError(f"{self.url}{path} does not answer with JSON.") from None

    async def answers(self, path: str, within_s: float) -> bool:
        with contextlib.suppress(RunError):
            return await self.read("GET", path, within_s) is not None
        return False

    async def complete(
        self, body: dict[str, Any], sent: Callable[[int], None], first_token: Callable[[], None]
    ) -> Completion:
        url = self.url + ("/v1/chat/completions" if "messages" in body else "/v1/completions")
        data = orjson.dumps(body, option=orjson.OPT_SERIALIZE_NUMPY)
        sent(len(data))
        completion, pending = Completion(), b""
        async with self._session.post(url, data=data) as response:
            if response.status != 200:
                raise await self._refusal(response)
            async for chunk in response.content.iter_any():
                *lines, pending = (pending + chunk).split(b"\n")
                had_token = completion.has_token
                for line in lines:
                    if line.startswith(b"data:") and b"{" in line[:8]:
                        completion.add(_event(url, line))
                if completion.has_token and not had_token:
                    first_token()
        if completion.finish_reason is None:
            raise Refused(f"{url} ended its stream before the completion was finished")
        if completion.finish_reason in ("abort", "error"):
            raise Refused(f"{url} ended the completion with {completion.finish_reason}", final=True)
        if not completion.usage:
            raise Refused(f"{url} reports no token usage, although stream_options asks for it", final=True)
        return completion

    async def _refusal(self, response: aiohttp.ClientResponse) -> Refused:
        status, text = response.status, (await response.text(errors="replace"))[:300]
        message = f"{response.url} answered {status}{self._hint(status)}: {text}"
        if status not in BUSY:
            return Refused(message, final=status < 500, status=status)
        after = response.headers.get("Retry-After", "")
        return Refused(message, status=status, busy_for_s=int(after) if after.isdecimal() else 0)

    def _hint(self, status: int) -> str:
        return f"; set the variable {self._key_variable}" if status in (401, 403) and self._key_variable else ""


def _event(url: str, line: bytes) -> dict[str, Any]:
    try:
        event: dict[str, Any] = orjson.loads(line.removeprefix(b"data:"))
    except orjson.JSONDecodeError:
        raise Refused(f"{url} sent an event that is not JSON") from None
    if event.get("error"):
        raise Refused(f"{url} reported: {str(event['error'])[:300]}")
    return event
