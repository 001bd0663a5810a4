"""Renders chats with vLLM's own renderer for the model, and stops short of tokenizing them."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from starlette.datastructures import State
from vllm.entrypoints.launchers.render.app_state import init_render_app_state
from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
from vllm.entrypoints.serve.engine.protocol import ErrorResponse

from flametune.engine.model.reading import read_model


class ChatRenderer:
    def __init__(self, flags: tuple[str, ...]) -> None:
        arguments, config = read_model(flags)
        state = State()
        # In a thread of its own, since the caller's may have a running loop.
        with ThreadPoolExecutor(1) as thread:
            thread.submit(asyncio.run, init_render_app_state(config, state, arguments)).result()
        self._online: Any = state.online_renderer
        # A parser only prepares the reading of the answer.
        self._online.parser = None
        self._online.renderer.render_chat_async = self._render_untokenized

    def render(self, body: dict[str, Any]) -> str | list[int]:
        """The prompt of a chat request: text from a template, or ids from a renderer that makes them itself."""
        rendering = self._online.render_chat(ChatCompletionRequest(**body, max_completion_tokens=1))
        try:
            # With the tokenizing left out nothing in it waits, so it needs no loop.
            rendering.send(None)
        except StopIteration as finished:
            if isinstance(finished.value, ErrorResponse):
                raise ValueError(finished.value.error.message) from None
            _, [prompt] = finished.value
            rendered: str | list[int] = prompt.get("prompt_token_ids") or prompt["prompt"]
            return rendered
        raise RuntimeError("vLLM's renderer waited for something")

    async def _render_untokenized(self, chats: list[Any], params: Any, *_: Any, **__: Any) -> tuple[Any, Any]:
        conversation, prompt = self._online.renderer.render_messages(chats[0], params)
        return [conversation], [prompt]
