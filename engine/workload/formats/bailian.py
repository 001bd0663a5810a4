"""Qwen-Bailian traces: times in seconds, blocks of 16 tokens, and turns that name their parent."""

from flametune.engine.settings.schema import WorkloadSettings
from flametune.engine.workload.formats import Reader
from flametune.engine.workload.hashes import hashed_request
from flametune.engine.workload.records import Record
from flametune.engine.workload.request import Request
from flametune.engine.workload.values import Clock


def matches(record: Record) -> bool:
    return "inputlength" in record and "chatid" in record


def reader(settings: WorkloadSettings) -> Reader:
    clock = Clock(settings.dates)

    def read(line: int, record: Record) -> list[Request]:
        request = hashed_request(line, record, 16, clock)
        request.turn = request.id = str(record.get("chatid", line))
        if (parent := str(record.get("parentchatid"))) not in ("-1", "None", request.turn):
            request.after = parent
        return [request]

    return read
