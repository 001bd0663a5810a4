"""Keeps a listener's errors away from whoever tells it an event."""

import logging

from flametune.engine.measure.events import AnyEvent, Listener

log = logging.getLogger(__name__)


class SafeListener:
    """Never raises, since its caller may be in the middle of restarting a shard."""

    def __init__(self, listener: Listener | None) -> None:
        self._listener = listener
        self._has_failed = False

    def __call__(self, event: AnyEvent) -> None:
        try:
            if self._listener:
                self._listener(event)
        except Exception:
            if not self._has_failed:
                log.exception("The listener raised an error. The run goes on, and its later errors are not shown.")
            self._has_failed = True
