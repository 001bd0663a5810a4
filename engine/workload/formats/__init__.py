"""One module a file format. Its `reader(settings)` returns a function from a row to that row's requests."""

from collections.abc import Callable, Iterable

from flametune.engine.settings.schema import WorkloadSettings
from flametune.engine.workload.fields import Row
from flametune.engine.workload.formats import alpaca, bailian, lengths, mooncake, prompts, sharegpt, turns, weka
from flametune.engine.workload.request import Request

FORMATS: dict[str, Callable[[WorkloadSettings], Callable[[Row], Iterable[Request]]]] = {
    "prompts": prompts.reader,
    "text": prompts.reader,
    "sharegpt": sharegpt.reader,
    "alpaca": alpaca.reader,
    "turns": turns.reader,
    "mooncake": mooncake.reader,
    "bailian": bailian.reader,
    "weka": weka.reader,
    "azure": lengths.reader,
    "burstgpt": lengths.reader,
}
# The roles that can hold a prompt, each with its format. The first that a file has decides.
SIGNS = {
    "messages": "prompts",
    "conversation": "sharegpt",
    "prompt": "prompts",
    "token_ids": "prompts",
    "instruction": "alpaca",
    "text": "prompts",
    "input_length": "mooncake",
    "trace_length": "azure",
    "input": "prompts",
    "turns": "turns",
    "requests": "weka",
}


def recognise(roles: set[str]) -> str | None:
    found = next((name for role, name in SIGNS.items() if role in roles), None)
    return "bailian" if found == "mooncake" and "chat_id" in roles else found


def rivals(name: str, roles: set[str]) -> set[str]:
    """The roles that would have led to another format, had the first row held them beside `roles`."""
    return {role for role in SIGNS if recognise(roles | {role}) != name}
