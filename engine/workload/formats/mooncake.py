"""Mooncake traces, and our own captures: times in milliseconds, and blocks of 512 tokens unless a row says."""

from flametune.engine.settings.schema import WorkloadSettings
from flametune.engine.workload.formats import Reader
from flametune.engine.workload.hashes import hashed_request
from flametune.engine.workload.records import Record
from flametune.engine.workload.values import Clock


def matches(record: Record) -> bool:
    return "inputlength" in record and not record.keys() & {"prompt", "messages", "textinput"}


def reader(settings: WorkloadSettings) -> Reader:
    clock = Clock(settings.dates, unit_s=0.001)
    return lambda line, record: [hashed_request(line, record, 512, clock)]
