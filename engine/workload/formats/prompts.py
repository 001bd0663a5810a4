"""Prompts, token ids or chat messages, alone or as the bodies of an OpenAI batch file."""

from collections.abc import Iterator
from typing import Annotated, Any

import msgspec
import numpy as np
from msgspec import Meta

from flametune.engine.model.tokenizer import Chat, Prompt
from flametune.engine.settings.schema import WorkloadSettings
from flametune.engine.workload.formats import Reader
from flametune.engine.workload.records import Record, RowError, field_name
from flametune.engine.workload.request import Request
from flametune.engine.workload.values import Clock, count, pick

PROMPTS = ("prompt", "messages", "prompt_token_ids", "token_ids", "input_ids", "text_input", "text")
OUTPUTS = ("max_tokens", "max_completion_tokens", "output_tokens", "output_length", "output_tokens_count")
SAMPLING: dict[str, Any] = {
    "temperature": Annotated[float, Meta(ge=0)],
    "top_p": Annotated[float, Meta(gt=0, le=1)],
    "top_k": Annotated[int, Meta(ge=-1, lt=2**31)],
    "min_p": Annotated[float, Meta(ge=0, le=1)],
    "seed": Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)],
    "stop": str | list[str],
    "min_tokens": Annotated[int, Meta(ge=0, lt=2**31)],
    "presence_penalty": Annotated[float, Meta(ge=-2, le=2)],
    "frequency_penalty": Annotated[float, Meta(ge=-2, le=2)],
    "repetition_penalty": Annotated[float, Meta(gt=0)],
}
Ids = list[Annotated[int, Meta(ge=0, lt=2**31)]]


def matches(record: Record) -> bool:
    return any(field_name(name) in record for name in (*PROMPTS, "body"))


def reader(settings: WorkloadSettings) -> Reader:
    clock = Clock(settings.dates, unit_s=0.001)

    def read(line: int, record: Record) -> Iterator[Request]:
        if isinstance(body := record.get("body"), dict):
            if not str(record.get("url", "completions")).rstrip("/").endswith("completions"):
                raise RowError(f"url {record['url']!r:.60} is not a completions route")
            record = record | {field_name(name): value for name, value in body.items()}
        if count(record, "n", default=1) != 1:
            raise RowError("n must be 1; repeat the row instead")
        if not (max_tokens := count(record, *OUTPUTS, default=settings.output_tokens)):
            raise RowError("max_tokens must be at least 1")
        name, stamp = pick(record, "id", "custom_id"), record.get("timestamp")
        yield Request(
            str(line if name is None else name),
            _prompt(record),
            max_tokens,
            ignore_eos=bool(_typed(record, "ignore_eos", bool)),
            sampling={key: v for key, kind in SAMPLING.items() if (v := _typed(record, key, kind)) is not None} or None,
            salt=_typed(record, "cache_salt", str) or None,
            at=clock.seconds(stamp) if settings.arrival == "trace" and stamp is not None else None,
        )

    return read


def _typed(record: Record, name: str, kind: Any) -> Any:
    value = pick(record, name)
    try:
        return None if value is None else msgspec.convert(value, kind, strict=False)
    except msgspec.ValidationError as error:
        raise RowError(f"{name} is wrong: {error}") from None


def _prompt(record: Record) -> Prompt:
    name = next((name for name in PROMPTS if pick(record, name) is not None), None)
    if name is None:
        raise RowError("prompt is missing")
    value = pick(record, name)
    if name == "messages" or (isinstance(value, list) and value and isinstance(value[0], dict)):
        messages = [checked_message(message) for message in _typed(record, name, list[dict[str, Any]])]
        return Chat(messages, _typed(record, "tools", list[dict[str, Any]]) or None) if messages else ""
    if isinstance(value, str) and not name.endswith("ids"):
        return value
    if isinstance(value, list) and len(value) == 1 and isinstance(value[0], str):
        return value[0]
    if not isinstance(value, list):
        raise RowError(f"{name} must be text or a list of token ids")
    return np.array(_typed(record, name, Ids), np.int32)


def checked_message(message: dict[str, Any]) -> dict[str, Any]:
    message = {name.lower(): value for name, value in message.items()}
    content = message.get("content")
    if not isinstance(message.get("role"), str) or not (isinstance(content, str | list) or message.get("tool_calls")):
        raise RowError("each message needs a role and content")
    for part in content if isinstance(content, list) else ():
        if not isinstance(part.get("text") if isinstance(part, dict) else part, str):
            raise RowError("a message holds an image or another part that is not text, which flametune cannot send")
    return message | {"role": message["role"].strip().lower()}
