"""The requests that a drain cuts are counted."""

import asyncio
import socket

import pytest
import uvicorn

from flametune.engine.serve.server import Server
from support import until


@pytest.mark.parametrize(("answer_s", "cut"), [(0.2, 0), (60, 1)])
async def test_a_request_that_outlasts_the_drain_is_counted(answer_s, cut):
    async def app(scope, receive, send):
        await asyncio.sleep(answer_s)
        await send({"type": "http.response.start", "status": 204})
        await send({"type": "http.response.body"})

    server = Server(uvicorn.Config(app, lifespan="off", ws="none", log_config=None, timeout_graceful_shutdown=1))
    with socket.create_server(("127.0.0.1", 0)) as bound, socket.create_connection(bound.getsockname()) as client:
        serving = asyncio.create_task(server.serve([bound]))
        client.sendall(b"GET / HTTP/1.1\r\nHost: here\r\n\r\n")
        await until(lambda: server.server_state.tasks)
        server.should_exit = True
        await serving
    assert server.cut == cut
