"""Describes requests and the model's work to a policy."""

import orjson

from flametune.engine.model.shape import LLAMA_8B, Shape
from flametune.engine.model.tokenizer import Chat
from flametune.engine.schedule.cost import FLOPS_PER_BYTE, Cost
from flametune.engine.schedule.ticket import Ticket
from flametune.engine.schedule.tree import BLOCK_BYTES, block_keys
from flametune.engine.workload.request import Request


def make_ticket(number: int, request: Request, arrived: float, avoid: int | None) -> Ticket:
    """The prompt is hashed as it is given, so that it can be ordered and placed before it is rendered or tokenized."""
    prompt = request.made()
    if isinstance(prompt, str):
        data = prompt.encode()
    elif isinstance(prompt, Chat):
        # Templates put what these change first too.
        data = orjson.dumps([prompt.options, prompt.tools, prompt.messages])
    else:
        data = prompt.tobytes()
    return Ticket(
        number=number,
        keys=block_keys(data, request.salt),
        blocks=len(data) / BLOCK_BYTES,
        output=request.max_tokens,
        arrived=arrived,
        document=request.document,
        tokens=request.tokens,
        avoid=avoid,
    )


def cost_of(shape: Shape | None) -> Cost:
    """A model that we know nothing of is weighed like Llama 8B."""
    shape = shape or LLAMA_8B
    read = 2 * shape.kv_values * FLOPS_PER_BYTE
    return Cost(attend=shape.attention_flops / shape.token_flops, read=read / shape.token_flops)
