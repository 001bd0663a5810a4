"""Fills in what the events of an earlier version's recording lack."""

from flametune.engine.measure.events import AnyEvent, Staged, State

# Version 0.1 had only the words of a stage.
STATE_OF_WORDS = {"ready": State.READY, "down": State.DOWN, "paused": State.PAUSED, "serving on": State.SERVING}


def upgrade(event: AnyEvent) -> AnyEvent:
    if isinstance(event, Staged) and event.state is State.PREPARING:
        known = (state for words, state in STATE_OF_WORDS.items() if event.stage.startswith(words))
        event.state = next(known, State.PREPARING)
    return event
