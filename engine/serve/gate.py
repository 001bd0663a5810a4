"""Refuses what may not come in: a missing key, an oversized body, or one request too many."""

import hashlib
import secrets
from http import HTTPStatus

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from flametune.engine.settings.schema import ServeSettings


class Gate:
    def __init__(self, app: ASGIApp, settings: ServeSettings, key: str | None) -> None:
        self._app, self._settings = app, settings
        self._digest = hashlib.sha256(key.encode()).digest() if key else None
        self._open = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers, limits = Headers(scope=scope), self._settings
        if scope["path"] != "/health" and not self._authorized(headers):
            await _refusal(HTTPStatus.UNAUTHORIZED, "The API key is missing or wrong.")(scope, receive, send)
        elif scope["method"] != "POST":
            await self._app(scope, receive, send)
        elif self._open >= limits.max_requests:
            message = f"The queue is full, at {limits.max_requests} requests (serve.max_requests)."
            await _refusal(HTTPStatus.TOO_MANY_REQUESTS, message)(scope, receive, send)
        else:
            self._open += 1
            try:
                await self._admit(scope, receive, send, int(headers.get("content-length", 0)))
            finally:
                self._open -= 1

    def _authorized(self, headers: Headers) -> bool:
        scheme, _, key = headers.get("authorization", "").partition(" ")
        given = hashlib.sha256(key.encode()).digest()
        return self._digest is None or (scheme.lower() == "bearer" and secrets.compare_digest(given, self._digest))

    async def _admit(self, scope: Scope, receive: Receive, send: Send, declared: int) -> None:
        """Read the body here, since a chunked one does not declare its size."""
        most, body, more = self._settings.max_body_mib * 2**20, bytearray(), True
        while more and max(declared, len(body)) <= most:
            message = await receive()
            if message["type"] == "http.disconnect":
                return
            body += message.get("body", b"")
            more = message.get("more_body", False)
        if max(declared, len(body)) > most:
            text = f"The body is larger than {self._settings.max_body_mib:g} MiB (serve.max_body_mib)."
            await _refusal(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, text)(scope, receive, send)
            return
        unread: list[Message] = [{"type": "http.request", "body": bytes(body)}]
        del body

        async def replay() -> Message:
            return unread.pop() if unread else await receive()

        await self._app(scope, replay, send)


def _refusal(status: HTTPStatus, message: str) -> JSONResponse:
    error = {"message": message, "type": status.phrase, "param": None, "code": status.value}
    return JSONResponse(
        {"error": error}, status, {"Retry-After": "1"} if status == HTTPStatus.TOO_MANY_REQUESTS else None
    )
