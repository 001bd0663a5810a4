"""Mooncake traces, aiperf's sessions and our own captures: milliseconds, and blocks of 512 tokens unless a row says."""

from collections.abc import Callable, Iterable

from flametune.engine.settings.schema import WorkloadSettings
from flametune.engine.workload.fields import Row
from flametune.engine.workload.hashes import hashed_blocks, traced_request
from flametune.engine.workload.histories import BlockHistories
from flametune.engine.workload.request import Request
from flametune.engine.workload.timeline import Timeline, session_of


def reader(settings: WorkloadSettings) -> Callable[[Row], Iterable[Request]]:
    timeline, histories = Timeline(settings), BlockHistories()

    def read(row: Row) -> list[Request]:
        blocks = hashed_blocks(row, 512)
        request = traced_request(row, blocks, settings.output_tokens)
        if session := session_of(row):
            request.prompt = histories.prompt(session, blocks, request.max_tokens)
        return [timeline.place(request, row)]

    return read
