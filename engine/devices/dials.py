"""Numbers that a shard shares with its EngineCore process, through a mapped file."""

import ctypes
import mmap
import os
from typing import Self

VARIABLE = "FLAMETUNE_DIALS"


class Dials(ctypes.Structure):
    """Each field has one writer, and an aligned 8-byte store is atomic, so there is no lock."""

    _fields_ = (
        # The shard writes these.
        ("token_budget", ctypes.c_int64),
        ("max_seqs", ctypes.c_int64),
        # The EngineCore writes these.
        ("least_token_budget", ctypes.c_int64),
        ("most_token_budget", ctypes.c_int64),
        ("most_seqs", ctypes.c_int64),
        ("steps", ctypes.c_int64),
        ("step_tokens", ctypes.c_int64),
        ("running", ctypes.c_int64),
        ("waiting", ctypes.c_int64),
        ("kv", ctypes.c_double),
        ("emulated_busy_s", ctypes.c_double),
        ("emulated_bytes", ctypes.c_int64),
    )

    @classmethod
    def open(cls) -> Self:
        """Under a stock `vllm serve` no shard listens, and the dials are private."""
        if VARIABLE not in os.environ:
            return cls()
        with open(os.environ[VARIABLE], "a+b") as file:
            file.truncate(ctypes.sizeof(cls))
            return cls.from_buffer(mmap.mmap(file.fileno(), 0))
