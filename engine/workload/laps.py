"""Repeats a workload without end. No lap can reuse what another left in a cache."""

import itertools
from collections.abc import Iterator

import numpy as np

from flametune.engine.model.tokenizer import Chat, Prompt
from flametune.engine.settings.schema import MAX_REQUESTS
from flametune.engine.workload.request import Request
from flametune.engine.workload.source import Workload

# Every vocabulary has ordinary tokens here.
TOKEN_OF_ZERO = 1000


def laps(load: Workload, *, salted: bool) -> Iterator[Request]:
    """Later laps differ by their cache salt or, for servers that may ignore one, by how their prompts start."""
    for lap in itertools.count():
        for _, request in load.arrivals():
            if lap:
                _rename(request, lap)
                if salted:
                    request.salt = f"lap{lap}-{request.salt or ''}"
                else:
                    request.prompt = _led(request.made(), lap)
            yield request


def _rename(request: Request, lap: int) -> None:
    """Its conversation and its document are other ones than those of the lap before."""
    request.id = f"{request.id}-lap{lap}"
    if request.turn is not None:
        request.turn = f"{request.turn}-lap{lap}"
    if request.after is not None:
        request.after = f"{request.after}-lap{lap}"
    if request.document is not None:
        request.document += lap * MAX_REQUESTS


def _led(prompt: Prompt, lap: int) -> Prompt:
    lead = f"{lap}: "
    if isinstance(prompt, str):
        return lead + prompt
    if isinstance(prompt, Chat):
        first, *rest = prompt.messages
        content = first.get("content") or ""
        led = lead + content if isinstance(content, str) else [{"type": "text", "text": lead}, *content]
        return prompt._replace(messages=[{**first, "content": led}, *rest])
    return np.insert(prompt, 0, [TOKEN_OF_ZERO + int(digit) for digit in str(lap)])
