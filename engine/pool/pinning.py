"""The reference's routing: each document stays on the server that had the least prefill work so far."""

from collections import OrderedDict
from collections.abc import Hashable, Sequence

REMEMBERED = 2**20


class Pinning:
    """It is the fixed opponent, so it shares nothing with our scheduler but the block hashes."""

    def __init__(self, servers: int) -> None:
        self._work = [0.0] * servers
        self._servers: OrderedDict[Hashable, int] = OrderedDict()
        self._turn = 0

    def next_in_turn(self, up: Sequence[int]) -> int:
        self._turn += 1
        return up[(self._turn - 1) % len(up)]

    def by_label(self, document: int, tokens: int, up: Sequence[int]) -> int:
        return self._pin(("document", document), [("document", document)], tokens, 0, up)

    def by_prefix(self, keys: Sequence[int], tokens: int, up: Sequence[int]) -> int:
        """Without labels, a request's document is a known prefix that makes up half of it or more."""
        known = next((index for index, key in enumerate(keys) if key not in self._servers), len(keys))
        document = keys[known - 1] if known and 2 * known >= len(keys) else None
        return self._pin(document, keys, tokens, tokens * (1 - known / max(len(keys), 1)), up)

    def _pin(self, document: Hashable, keys: Sequence[Hashable], cold: float, warm: float, up: Sequence[int]) -> int:
        server = self._servers.get(document)
        if server is not None and server in up:
            self._work[server] += warm
        else:
            server = min(up, key=self._work.__getitem__)
            self._work[server] += cold
        self._servers.update(dict.fromkeys(keys, server))
        while len(self._servers) > REMEMBERED:
            self._servers.popitem(last=False)
        return server
