"""Alpaca and other instruction sets: an instruction or question, what it is about, and the answer."""

from collections.abc import Callable, Iterable

from flametune.engine.model.tokenizer import Prompt
from flametune.engine.settings.schema import WorkloadSettings
from flametune.engine.workload.bodies import chat_of, request_of, text_prompt
from flametune.engine.workload.fields import Row
from flametune.engine.workload.records import Record, RowError
from flametune.engine.workload.request import Request
from flametune.engine.workload.timeline import Timeline


def reader(settings: WorkloadSettings) -> Callable[[Row], Iterable[Request]]:
    timeline = Timeline(settings)

    def read(row: Row) -> list[Request]:
        if "instruction" not in row:
            raise RowError(f"{row.name('instruction')} is missing")
        parts = [row.typed(role, str) for role in ("context", "instruction", "input")]
        text = "\n\n".join(filter(None, parts))
        if earlier := _history(row):
            prompt: Prompt = chat_of(row, [*earlier, {"role": "user", "content": text}])
        else:
            prompt = text_prompt(row, text)
        return [timeline.place(request_of(row, prompt, settings.output_tokens), row)]

    return read


def _history(row: Row) -> list[Record]:
    messages = []
    for question, answer in row.typed("history", list[tuple[str, str]]) or ():
        messages += [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]
    return messages
