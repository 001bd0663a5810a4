"""Prompts, token ids or chat messages: alone, as request bodies, or in a gateway's log."""

from collections.abc import Callable, Iterable
from typing import Annotated, Any

import numpy as np
from msgspec import Meta

from flametune.engine.model.tokenizer import Prompt
from flametune.engine.settings.schema import WorkloadSettings
from flametune.engine.workload.bodies import chat_of, needs_chat, request_of, text_prompt
from flametune.engine.workload.conversations import Conversations
from flametune.engine.workload.fields import Row, decoded
from flametune.engine.workload.histories import TextHistories
from flametune.engine.workload.messages import chat_messages, plain_text
from flametune.engine.workload.records import Record, RowError
from flametune.engine.workload.request import Request
from flametune.engine.workload.timeline import Timeline, session_of

PROMPT_ROLES = ("messages", "prompt", "token_ids", "text", "input")
# Langfuse's observations that are no call to a model.
NOT_CALLS = ("SPAN", "EVENT", "AGENT", "TOOL", "CHAIN", "RETRIEVER", "EVALUATOR", "GUARDRAIL", "EMBEDDING")
# How the URLs of routes that generate text end, and LiteLLM's names for them.
GENERATING = ("completions", "completion", "messages", "responses")
Ids = list[Annotated[int, Meta(ge=0, lt=2**31)]]


def reader(settings: WorkloadSettings) -> Callable[[Row], Iterable[Request]]:
    timeline, histories = Timeline(settings), TextHistories(settings.output_tokens)
    conversations = Conversations(timeline, settings.output_tokens)

    def read(row: Row) -> Iterable[Request]:
        if not _reached_a_model(row):
            return []
        role = _prompt_role(row)
        messages = _messages(row, role)
        if messages and _is_whole_conversation(row, messages):
            return conversations.requests(row, messages)
        if role == "text" and (session := session_of(row)):
            request = histories.request(session, row, plain_text(row.get(role)))
        else:
            prompt = chat_of(row, messages) if messages else _plain_prompt(row, role)
            request = request_of(row, prompt, settings.output_tokens)
        return [timeline.place(request, row)]

    return read


def _reached_a_model(row: Row) -> bool:
    if row.peek("observation") in NOT_CALLS:
        row.get("observation")
        return False
    route = str(row.peek("route")).partition("?")[0].rstrip("/")
    # A data set's `url` is where its text came from.
    if route.startswith("/") or "/v1/" in route:
        _require_generating(row, "route", route)
    if call := row.peek("call_type"):
        _require_generating(row, "call_type", str(call))
    return str(row.get("cache_hit")).lower() != "true"


def _require_generating(row: Row, role: str, route: str) -> None:
    if not route.strip().lower().endswith(GENERATING):
        raise RowError(f"{row.name(role)} {route!r:.60} is not a completions route")


def _prompt_role(row: Row) -> str:
    if row.peek("history") or row.peek("context"):
        _refuse_loose_text(row)
    for role in PROMPT_ROLES:
        if role in row:
            return role
    raise RowError("prompt is missing")


def _refuse_loose_text(row: Row) -> None:
    """Beside a whole prompt, these may or may not be part of it already."""
    for role in ("history", "context"):
        if row.peek(role) and isinstance(row.peek(role), str | list):
            name = row.name(role)
            raise RowError(f'{name} may belong in the prompt; put it there, or add "{name}" to workload.ignore_fields')


def _messages(row: Row, role: str) -> list[Record] | None:
    value = decoded(row.peek(role)) if role in ("messages", "input") else row.peek(role)
    if isinstance(value, list) and value and isinstance(value[0], dict):
        return chat_messages(row.typed(role, list[dict[str, Any]]))
    if role == "messages" and isinstance(value, str) and value.lstrip().startswith("[{"):
        raise RowError(f"{row.name(role)} is not valid JSON")
    return None


def _is_whole_conversation(row: Row, messages: list[Record]) -> bool:
    """Messages that end with the answer, as in a training set, and not a request that starts the answer off."""
    if messages[-1]["role"] != "assistant" or "reply" in row or row.typed("continue_final_message", bool):
        return False
    if "output_length" in row:
        raise RowError(
            f"the messages end with an answer, which {row.name('output_length')} may count or follow; "
            "add it to workload.ignore_fields to replay every answer, or name the row's own in workload.fields.reply"
        )
    return True


def _plain_prompt(row: Row, role: str) -> Prompt:
    value = decoded(row.get(role)) if role == "token_ids" else row.get(role)
    if isinstance(value, list) and len(value) == 1 and isinstance(value[0], str):
        value = value[0]
    if isinstance(value, str) and role != "token_ids":
        return text_prompt(row, value)
    if not isinstance(value, list):
        raise RowError(f"{row.name(role)} must be text, a list of messages or a list of token ids")
    if value and needs_chat(row):
        raise RowError("token ids cannot take system text, tools or template options; use workload.ignore_fields")
    return np.array(row.typed(role, Ids), np.int32)
