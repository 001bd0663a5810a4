"""Splits a whole conversation into one request for each of the assistant's turns."""

from collections.abc import Iterator

from flametune.engine.workload.bodies import chat_of, request_of
from flametune.engine.workload.fields import Row
from flametune.engine.workload.messages import written_text
from flametune.engine.workload.records import Record, RowError
from flametune.engine.workload.request import Request
from flametune.engine.workload.timeline import Timeline, session_of

ROLES = ("system", "developer", "user", "assistant", "tool")
# Data sets keep much else beside a turn, such as its language.
SENT = ("role", "content", "name", "tool_calls", "tool_call_id", "reasoning", "reasoning_content")


class Conversations:
    def __init__(self, timeline: Timeline, usual_output: int) -> None:
        self._timeline, self._usual_output = timeline, usual_output
        self._count = 0

    def requests(self, row: Row, messages: list[Record]) -> Iterator[Request]:
        self._count += 1
        own_session = str(self._count)
        session = session_of(row) or own_session
        name = row.get("id") if "id" in row else self._count
        history = [_sent(message) for message in messages]
        for turn, (end, reply) in enumerate(_replies(history)):
            request = request_of(row, chat_of(row, history[:end]), self._usual_output, reply)
            request.id, request.ignore_eos = f"{name}-t{turn}", True
            self._timeline.place(request, row, session)
            if stamps := [one["timestamp"] for one in messages[end - 1 : end + 1] if one.get("timestamp") is not None]:
                request.at = self._timeline.clock("timestamp").seconds(stamps[0])
            yield request
        self._timeline.forget(own_session)


def _replies(messages: list[Record]) -> list[tuple[int, str | None]]:
    """Where each request's history ends, and its answer. A conversation with no answer yet is one request."""
    roles = [message["role"] for message in messages]
    replies: list[tuple[int, str | None]] = [
        (index, written_text(messages[index]))
        for index in range(1, len(messages))
        if roles[index] == "assistant" and roles[index - 1] in ("user", "tool")
    ]
    return [(len(messages), None)] if not replies and roles[-1:] == ["user"] else replies


def _sent(message: Record) -> Record:
    if message["role"] not in ROLES:
        raise RowError(f"the speaker {message['role']!r:.40} must be human, user, gpt, assistant, system or tool")
    return {name: message[name] for name in SENT if name in message}
