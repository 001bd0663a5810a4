"""Weka's agent traces: a row is a session, with times in seconds from its start and blocks of 64 tokens."""

from collections.abc import Callable, Iterable, Iterator

from xxhash import xxh3_64_intdigest

from flametune.engine.settings.schema import WorkloadSettings
from flametune.engine.workload.fields import Row
from flametune.engine.workload.hashes import hashed_blocks, traced_request
from flametune.engine.workload.records import RowError
from flametune.engine.workload.request import Request
from flametune.engine.workload.timeline import Timeline

REQUEST_ROLES = {"timestamp": ("t",), "input_length": ("in",), "output_length": ("out",)}


def reader(settings: WorkloadSettings) -> Callable[[Row], Iterable[Request]]:
    timeline = Timeline(settings, usual_unit="s")

    def read(row: Row) -> Iterator[Request]:
        session = str(row.place.number)
        # Unless the scope is global, equal ids in two sessions are different blocks.
        scope = 0 if row.get("hash_id_scope") == "global" else xxh3_64_intdigest(session.encode())
        for turn, item in enumerate(row.items("requests", REQUEST_ROLES)):
            if item.peek("observation") == "subagent":
                raise RowError(f"request {turn + 1} is a subagent, which flametune cannot replay")
            blocks = hashed_blocks(item, 64)
            scoped = blocks._replace(ids=[block ^ scope for block in blocks.ids])
            request = traced_request(item, scoped, settings.output_tokens)
            request.id = f"{row.get('id') or session}-t{turn}"
            yield timeline.place(request, item, session)
        timeline.forget(session)

    return read
