"""vLLM's own request and output objects, as they cross the wire under `serve`."""

from typing import Any

from msgspec import Struct, msgpack
from vllm import CompletionOutput, SamplingParams
from vllm.logprobs import Logprob

Logprobs = list[dict[int, Logprob] | None]


class NativeRequest(Struct, array_like=True):
    params: SamplingParams
    options: dict[str, Any]


class Choice(Struct, array_like=True):
    index: int
    text: str
    token_ids: list[int]
    cumulative_logprob: float | None
    logprobs: Logprobs | None
    finish_reason: str | None
    stop_reason: int | str | None


class Piece(Struct, array_like=True):
    choices: list[Choice]
    prompt_logprobs: Logprobs | None
    finished: bool


_requests = msgpack.Decoder(NativeRequest)
_pieces = msgpack.Decoder(Piece)


def encode_request(params: SamplingParams, options: dict[str, Any]) -> bytes:
    return msgpack.encode(NativeRequest(params, options))


def decode_request(data: bytes) -> NativeRequest:
    return _requests.decode(data)


def encode_piece(outputs: list[CompletionOutput], prompt_logprobs: Any, finished: bool) -> bytes:
    choices = [Choice(*(getattr(output, name) for name in Choice.__struct_fields__)) for output in outputs]
    return msgpack.encode(Piece(choices, prompt_logprobs, finished))


def decode_piece(data: bytes) -> tuple[list[CompletionOutput], Any, bool]:
    piece = _pieces.decode(data)
    names = Choice.__struct_fields__
    outputs = [CompletionOutput(**{name: getattr(choice, name) for name in names}) for choice in piece.choices]
    return outputs, piece.prompt_logprobs, piece.finished
