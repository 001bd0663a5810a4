"""aiperf's multi-turn files: a row is a session, with the user's text and delay for each turn."""

from collections.abc import Callable, Iterable, Iterator

from flametune.engine.settings.schema import WorkloadSettings
from flametune.engine.workload.fields import Row
from flametune.engine.workload.histories import TextHistories
from flametune.engine.workload.messages import plain_text
from flametune.engine.workload.records import RowError
from flametune.engine.workload.request import Request
from flametune.engine.workload.timeline import Timeline, session_of


def reader(settings: WorkloadSettings) -> Callable[[Row], Iterable[Request]]:
    timeline, histories = Timeline(settings), TextHistories(settings.output_tokens)

    def read(row: Row) -> Iterator[Request]:
        own_session = str(row.place.number)
        session = session_of(row) or own_session
        for number, turn in enumerate(row.items("turns", {})):
            if "text" not in turn:
                raise RowError(f"turn {number + 1} has no text")
            request = histories.request(session, turn, plain_text(turn.get("text")))
            request.id = f"{request.id}-t{number}"
            yield timeline.place(request, turn, session)
        timeline.forget(own_session)
        histories.forget(own_session)

    return read
