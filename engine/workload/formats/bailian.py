"""Qwen-Bailian traces: times in seconds, blocks of 16 tokens, and turns that name their parent."""

from collections.abc import Callable, Iterable

from flametune.engine.settings.schema import WorkloadSettings
from flametune.engine.workload.fields import Row
from flametune.engine.workload.hashes import hashed_blocks, traced_request
from flametune.engine.workload.request import Request
from flametune.engine.workload.timeline import Timeline


def reader(settings: WorkloadSettings) -> Callable[[Row], Iterable[Request]]:
    timeline = Timeline(settings, usual_unit="s")

    def read(row: Row) -> list[Request]:
        request = timeline.place(traced_request(row, hashed_blocks(row, 16), settings.output_tokens), row)
        request.turn = request.id = str(row.get("chat_id") if "chat_id" in row else request.id)
        parent = str(row.get("parent_chat_id"))
        request.after = None if parent in ("-1", "None", request.turn) else parent
        return [request]

    return read
