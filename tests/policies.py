"""Drives a policy by hand, with no engine."""

import itertools

from flametune.engine.schedule.cost import Cost
from flametune.engine.schedule.scheduler import Scheduler
from flametune.engine.schedule.ticket import Ticket
from flametune.engine.schedule.tree import BLOCK_BYTES, block_keys
from flametune.engine.settings.knobs import Tuning

NUMBERS = itertools.count()


def make(shards=2, kv_blocks=10**6, deadline=None, **knobs):
    scheduler = Scheduler(shards, Cost(attend=4e-5, read=2e-3))
    for shard in range(shards):
        scheduler.shard_up(shard, kv_blocks * 64)
    scheduler.tune(Tuning(**knobs), deadline)
    return scheduler


def add(scheduler, *parts, now=0.0, salt=None, output=8, **more):
    """Each part is a name and a number of blocks."""
    prompt = b"".join(str(name).encode().ljust(BLOCK_BYTES) * blocks for name, blocks in parts) + b"?" * 16
    ticket = Ticket(next(NUMBERS), block_keys(prompt, salt), len(prompt) / BLOCK_BYTES, output, now, **more)
    scheduler.add(ticket)
    return ticket


def drain(scheduler, now=0.0):
    """Finish requests one at a time; returns each with its shard, in the order of release."""
    order, running = [], []
    while True:
        released = list(scheduler.release(now))
        order += [(ticket, ticket.shard) for ticket in released]
        if not (running := running + released):
            return order
        scheduler.started(running[0], now)
        scheduler.finish(running.pop(0))
