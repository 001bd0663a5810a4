"""Traces of times and lengths with no prefix information, such as Azure's and BurstGPT's."""

from flametune.engine.settings.schema import WorkloadSettings
from flametune.engine.workload.formats import Reader
from flametune.engine.workload.records import Record, field_name
from flametune.engine.workload.request import Blocks, Request
from flametune.engine.workload.values import Clock, count

NAMES = ("azure", "burstgpt")
COLUMNS = (("ContextTokens", "GeneratedTokens"), ("Request tokens", "Response tokens"))


def matches(record: Record) -> bool:
    return any(field_name(prompt) in record for prompt, _ in COLUMNS)


def reader(settings: WorkloadSettings) -> Reader:
    clock, columns = Clock(settings.dates), list[str]()

    def read(line: int, record: Record) -> list[Request]:
        if not columns:
            columns.extend(next((pair for pair in COLUMNS if field_name(pair[0]) in record), COLUMNS[0]))
        blocks, output, stamp = (Blocks(count(record, columns[0])), count(record, columns[1]), record.get("timestamp"))
        return [
            Request(
                str(line),
                blocks,
                max(output, 1),
                ignore_eos=True,
                at=clock.seconds(stamp) if stamp is not None else None,
            )
        ]

    return read
