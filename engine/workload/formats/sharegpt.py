"""ShareGPT conversations: one request for each assistant turn, with the file's own history."""

from collections.abc import Iterator

from flametune.engine.model.tokenizer import Chat
from flametune.engine.settings.schema import WorkloadSettings
from flametune.engine.workload.formats import Reader
from flametune.engine.workload.records import Record, RowError, field_name
from flametune.engine.workload.request import Request
from flametune.engine.workload.values import pick

ROLES = {
    "system": "system",
    **dict.fromkeys(("human", "user"), "user"),
    **dict.fromkeys(("gpt", "assistant", "chatgpt", "bing", "bard", "model", "function_call"), "assistant"),
    **dict.fromkeys(("observation", "tool"), "tool"),
}


def matches(record: Record) -> bool:
    return "conversations" in record or "conversation" in record


def reader(settings: WorkloadSettings) -> Reader:
    number = 0

    def read(line: int, record: Record) -> Iterator[Request]:
        nonlocal number
        number += 1
        turns = pick(record, "conversations", "conversation")
        if not isinstance(turns, list):
            raise RowError("conversations must be a list of turns")
        system = record.get("system")
        history = [{"role": "system", "content": system}] if system and isinstance(system, str) else []
        name, asked = record.get("id", number), 0

        def ask(reply: str | None) -> Request:
            return Request(
                f"{name}-t{asked}",
                Chat(list(history)),
                settings.output_tokens,
                ignore_eos=True,
                reply=reply,
                turn=f"{number}-{asked}",
                after=f"{number}-{asked - 1}" if asked else None,
            )

        for message in map(_message, turns):
            if message["role"] == "assistant" and history and history[-1]["role"] in ("user", "tool"):
                yield ask(message["content"])
                asked += 1
            history.append(message)
        if not asked and history and history[-1]["role"] == "user":
            yield ask(None)

    return read


def _message(turn: object) -> dict[str, str]:
    fields = {field_name(name): value for name, value in turn.items()} if isinstance(turn, dict) else {}
    speaker, text = pick(fields, "from", "role"), pick(fields, "value", "content")
    if not isinstance(speaker, str) or not isinstance(text, str):
        raise RowError('each turn needs text in "from" and "value"')
    if (role := ROLES.get(speaker.strip().lower())) is None:
        raise RowError(f"the speaker {speaker!r:.40} must be human, user, gpt, assistant or system")
    return {"role": role, "content": text}
