"""A server that answers each completion at once, with the time at which it arrived."""

import gc
import sys
import time

import uvloop
from aiohttp import web


async def models(_: web.Request) -> web.Response:
    return web.json_response({"data": [{"id": "sink"}]})


async def complete(request: web.Request) -> web.Response:
    await request.read()
    choice = f'{{"text": "{time.monotonic()}", "finish_reason": "length"}}'
    return web.Response(
        text=f'data: {{"choices": [{choice}], "usage": {{"prompt_tokens": 1, "completion_tokens": 1}}}}\n\n'
    )


if __name__ == "__main__":
    app = web.Application()
    app.add_routes([web.get("/v1/models", models), web.post("/v1/completions", complete)])
    gc.freeze()
    web.run_app(app, host="127.0.0.1", port=int(sys.argv[1]), access_log=None, loop=uvloop.new_event_loop())
