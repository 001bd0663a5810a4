"""Carries typed messages over any byte stream, each behind its length."""

import struct
from typing import Any, Generic, TypeVar

from msgspec import msgpack

T = TypeVar("T")
LENGTH = struct.Struct("<I")
_encoder = msgpack.Encoder()


def frame(message: object) -> bytes:
    body = _encoder.encode(message)
    return LENGTH.pack(len(body)) + body


class Frames(Generic[T]):
    def __init__(self, kind: Any) -> None:
        self._decoder: msgpack.Decoder[T] = msgpack.Decoder(kind)
        self._buffer = bytearray()

    def feed(self, data: bytes) -> list[T]:
        """The messages that `data` completes."""
        buffer, messages = self._buffer, []
        buffer += data
        while len(buffer) >= LENGTH.size and len(buffer) >= (end := LENGTH.size + LENGTH.unpack_from(buffer)[0]):
            messages.append(self._decoder.decode(buffer[LENGTH.size : end]))
            del buffer[:end]
        return messages
