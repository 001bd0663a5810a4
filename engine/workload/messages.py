"""Turns the messages and tools of OpenAI's, Anthropic's and ShareGPT's dialects into those of a chat completion."""

from typing import Any

import orjson

from flametune.engine.workload.records import Record, RowError

SPEAKERS = {
    "human": "user",
    **dict.fromkeys(("gpt", "ai", "chatgpt", "bing", "bard", "model", "function_call"), "assistant"),
    **dict.fromkeys(("observation", "function"), "tool"),
}
MEDIA_KEYS = ("image", "images", "audio", "video")
NOT_TEXT = "a message holds an image or another part that is not text, which flametune cannot send"
# The parts of a reply that the model wrote.
WRITTEN = ("message", "reasoning", "reasoning_content", "thinking", "content", "text", "tool_calls", "function")


def chat_messages(given: list[Record]) -> list[Record]:
    return [message for one in given for message in _converted({name.lower(): value for name, value in one.items()})]


def chat_tool(tool: Record) -> Record:
    if isinstance(tool.get("function"), dict):
        return {"type": "function", **tool}
    if not isinstance(tool.get("name"), str) or tool.get("type") not in (None, "function", "custom"):
        raise RowError("each tool must be a function with a name; a provider's built-in tool cannot be sent")
    function = {
        "name": tool["name"],
        "description": tool.get("description"),
        "parameters": tool.get("parameters") or tool.get("input_schema"),
    }
    return {"type": "function", "function": {name: value for name, value in function.items() if value is not None}}


def plain_text(content: Any) -> str:
    """Text, or a list of parts that are all text."""
    parts = content if isinstance(content, list) else [content]
    texts = [part.get("text") if isinstance(part, dict) else part for part in parts]
    if not all(isinstance(text, str) for text in texts):
        raise RowError(NOT_TEXT)
    return "\n".join(map(str, texts))


def written_text(reply: Any) -> str:
    """What the model wrote in a logged reply, with its reasoning and tool calls, to be counted in tokens."""
    if isinstance(reply, list):
        return "".join(map(written_text, reply))
    if not isinstance(reply, dict):
        return "" if reply is None else str(reply)
    if "name" in reply and ("arguments" in reply or "input" in reply):
        return f"{reply['name']} {_json_text(reply.get('arguments', reply.get('input')))}"
    return written_text([reply.get(name) for name in WRITTEN])


def _converted(message: Record) -> list[Record]:
    if message.get("type") == "function_call":
        return [{"role": "assistant", "content": "", "tool_calls": [_call(message)]}]
    if message.get("type") == "function_call_output":
        return [_result(message.get("call_id"), message.get("output"))]
    if "from" in message:
        message["role"], message["content"] = message.pop("from"), message.pop("value", None)
    if isinstance(call := message.pop("function_call", None), dict):
        message["tool_calls"] = [_call(call)]
    speaker, content = message.get("role"), message.get("content")
    if not isinstance(speaker, str) or not (isinstance(content, str | list) or message.get("tool_calls")):
        raise RowError("each message needs a role and content")
    if any(message.get(name) for name in MEDIA_KEYS):
        raise RowError(NOT_TEXT)
    speaker = speaker.strip().lower()
    message["role"] = SPEAKERS.get(speaker, speaker)
    return _from_parts(message, content) if isinstance(content, list) else [message]


def _from_parts(message: Record, parts: list[Any]) -> list[Record]:
    """Anthropic keeps tool calls, their results and the reasoning among a message's parts."""
    results, texts, calls = [], [], []
    for part in parts:
        kind = part.get("type") if isinstance(part, dict) else "text"
        if kind == "tool_result":
            results.append(_result(part.get("tool_use_id"), part.get("content")))
        elif kind == "tool_use":
            calls.append(_call(part))
        elif kind == "thinking":
            message["reasoning"] = plain_text(part.get("thinking"))
        else:
            texts.append({"type": "text", "text": plain_text([part])})
    if calls:
        message["tool_calls"] = calls
    if results and not texts and not calls:
        return results
    return [*results, message | {"content": texts or ""}]


def _call(call: Record) -> Record:
    if not isinstance(call.get("name"), str):
        raise RowError("a tool call needs a name")
    function = {"name": call["name"], "arguments": _json_text(call.get("arguments") or call.get("input") or {})}
    return {"id": str(call.get("call_id") or call.get("id") or "call"), "type": "function", "function": function}


def _result(call_id: Any, content: Any) -> Record:
    return {"role": "tool", "tool_call_id": str(call_id or "call"), "content": plain_text(content or "")}


def _json_text(value: Any) -> str:
    return value if isinstance(value, str) else orjson.dumps(value, default=str).decode()
