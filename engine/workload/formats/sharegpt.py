"""ShareGPT and WildChat conversations: one request for each assistant turn, with the file's own history."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from flametune.engine.settings.schema import WorkloadSettings
from flametune.engine.workload.conversations import Conversations
from flametune.engine.workload.fields import Row
from flametune.engine.workload.messages import chat_messages
from flametune.engine.workload.records import RowError
from flametune.engine.workload.request import Request
from flametune.engine.workload.timeline import Timeline


def reader(settings: WorkloadSettings) -> Callable[[Row], Iterable[Request]]:
    conversations = Conversations(Timeline(settings), settings.output_tokens)

    def read(row: Row) -> Iterator[Request]:
        if "conversation" not in row:
            raise RowError(f"{row.name('conversation')} is missing")
        return conversations.requests(row, chat_messages(row.typed("conversation", list[dict[str, Any]])))

    return read
