"""Builds the history of sessions whose rows hold only what is new in each turn, as aiperf's do."""

from xxhash import xxh3_64_intdigest

from flametune.engine.model.shape import KV_BLOCK
from flametune.engine.workload.bodies import chat_of, request_of
from flametune.engine.workload.fields import Row
from flametune.engine.workload.records import Record, RowError
from flametune.engine.workload.request import Blocks, Request

# Stands for an answer that the file lacks. It is one token in the usual vocabularies.
FILLER_WORD = " yes"
# No model's context is longer.
MAX_HISTORY_TOKENS = 2**24


class TextHistories:
    def __init__(self, usual_output: int) -> None:
        self._usual_output = usual_output
        self._messages: dict[str, list[Record]] = {}

    def request(self, session: str, row: Row, text: str) -> Request:
        asked = [*self._messages.get(session, ()), {"role": "user", "content": text}]
        request = request_of(row, chat_of(row, asked), self._usual_output)
        answer = request.reply or FILLER_WORD * _checked(request.max_tokens)
        self._messages[session] = [*asked, {"role": "assistant", "content": answer}]
        return request

    def forget(self, session: str) -> None:
        self._messages.pop(session, None)


class BlockHistories:
    def __init__(self) -> None:
        # Each session's length so far, with the ids that the file gave for its start.
        self._so_far: dict[str, Blocks] = {}

    def prompt(self, session: str, new: Blocks, output: int) -> Blocks:
        earlier = self._so_far.get(session)
        repeats_history = earlier is not None and bool(new.ids) and new.ids[:1] == earlier.ids[:1]
        if earlier is None or repeats_history:
            earlier = Blocks(0, new.ids or (), new.size if new.ids else KV_BLOCK)
        length = earlier.length + new.length
        self._so_far[session] = earlier._replace(length=length + output)
        first_own = xxh3_64_intdigest(session.encode()) // 2
        blocks = -(-_checked(length) // earlier.size)
        own_ids = range(first_own + len(earlier.ids), first_own + blocks)
        return Blocks(length, [*earlier.ids, *own_ids], earlier.size)


def _checked(tokens: int) -> int:
    if tokens > MAX_HISTORY_TOKENS:
        raise RowError(f"the session's history is longer than the limit of {MAX_HISTORY_TOKENS:,} tokens")
    return tokens
