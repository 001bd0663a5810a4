"""What every row with a real prompt may carry besides: system text, tools, options, sampling and an output length."""

from typing import Any

from flametune.engine.model.tokenizer import Chat, Prompt
from flametune.engine.workload.fields import Row, decoded
from flametune.engine.workload.messages import chat_tool, plain_text, written_text
from flametune.engine.workload.records import Record, RowError
from flametune.engine.workload.request import Request
from flametune.engine.workload.roles import SAMPLING, TEMPLATE_OPTIONS

NO_CAP = 2**31 - 1
CHAT_ROLES = frozenset(("system", "tools", *TEMPLATE_OPTIONS))


def chat_of(row: Row, messages: list[Record]) -> Chat:
    system = plain_text(row.get("system") or "")
    # Some logs keep the system text in both places.
    if system and not (messages and messages[0]["role"] == "system" and messages[0].get("content") == system):
        messages = [{"role": "system", "content": system}, *messages]
    tools = row.typed("tools", list[dict[str, Any]]) if row.get("tools") else None
    options = {name: row.typed(name, kind) for name, kind in TEMPLATE_OPTIONS.items() if name in row}
    if options.get("continue_final_message"):
        options.setdefault("add_generation_prompt", False)
    return Chat(messages, tools=[chat_tool(tool) for tool in tools] if tools else None, options=options or None)


def text_prompt(row: Row, text: str) -> Prompt:
    """Text is sent as it is, unless the row has something that only a chat can hold."""
    if text and needs_chat(row):
        return chat_of(row, [{"role": "user", "content": text}])
    return text


def needs_chat(row: Row) -> bool:
    return any(decoded(row.peek(role)) for role in CHAT_ROLES.intersection(row.found))


def request_of(row: Row, prompt: Prompt, usual_output: int, reply: str | None = None) -> Request:
    """The output is as long as the log says, or else as the reply. Only without both is the cap used."""
    if row.count("n", 1) != 1:
        raise RowError(f"{row.name('n')} must be 1; repeat the row instead")
    name = row.get("id")
    request = Request(str(row.place.number if name is None else name), prompt, NO_CAP, ignore_eos=True)
    if "output_length" in row and reply is None:
        request.max_tokens = max(row.count("output_length"), 1)
    else:
        request.reply = reply if reply is not None else written_text(row.get("reply")) or None
        request.max_tokens = row.count("output_cap", usual_output if request.reply is None else NO_CAP)
        request.ignore_eos = bool(row.typed("ignore_eos", bool)) or request.reply is not None
    if not request.max_tokens:
        raise RowError(f"{row.name('output_cap')} must be at least 1")
    request.sampling = {role: row.typed(role, SAMPLING[role]) for role in row.found if role in SAMPLING} or None
    if request.sampling and request.ignore_eos:
        # It would add nothing, and vLLM refuses one above the output's length.
        request.sampling.pop("min_tokens", None)
    request.salt = row.typed("cache_salt", str) or None
    return request
