"""Packs batches for the wire: as they are, under zlib, or as references to earlier prompts under zstd."""

import zlib
from collections import OrderedDict
from collections.abc import Sequence

import numpy as np
import zstandard
from msgspec import msgpack, structs
from sortedcontainers import SortedList

from flametune.engine.wire.messages import Batch, Job

STORE_BYTES = 16 * 2**20
# A prompt is kept only if it adds this much, and referred to only if that saves this much.
WORTH_BYTES = 256
ID_BYTES = 4

_jobs = msgpack.Decoder(list[Job])
_planes = msgpack.Decoder(tuple[list[Job], list[int], bytes])


class Store:
    """The prompts that may be referred to. Both ends keep one, and the same calls keep them equal."""

    def __init__(self) -> None:
        self.prompts: OrderedDict[int, tuple[str, bytes]] = OrderedDict()
        self._bytes = 0

    def note(self, job: Job, whole: bytes) -> list[tuple[str, bytes, int]]:
        """Take in a job as it crosses. Returns what had to go."""
        if job.shared:
            self.prompts.move_to_end(job.base)
        if len(whole) - job.shared >= WORTH_BYTES and job.number not in self.prompts:
            self.prompts[job.number] = (job.salt or "", whole)
            self._bytes += len(whole)
        evicted = []
        while self._bytes > STORE_BYTES:
            number, (salt, prompt) = self.prompts.popitem(last=False)
            self._bytes -= len(prompt)
            evicted.append((salt, prompt, number))
        return evicted


class Packer:
    def __init__(self) -> None:
        self._store = Store()
        # In sorted order, the prompt that shares the longest prefix with a new one is its neighbour.
        self._sorted: SortedList[tuple[str, bytes, int]] = SortedList()
        self._zstd = zstandard.ZstdCompressor(level=1)

    def pack(self, jobs: Sequence[Job], compression: str) -> tuple[Batch, int]:
        """The batch, and its size before compression."""
        data = plain = msgpack.encode(jobs)
        if compression == "zlib":
            data = zlib.compress(plain, 1)
        elif compression == "prefix":
            tails = [self._refer(job) for job in jobs]
            # Byte planes: the high bytes of token ids are nearly constant, and zstd sees that only apart.
            planes = np.frombuffer(b"".join(job.tokens for job in tails), np.uint8).reshape(-1, ID_BYTES).T
            heads = [structs.replace(job, tokens=b"") for job in tails]
            data = self._zstd.compress(msgpack.encode((heads, [len(job.tokens) for job in tails], planes.tobytes())))
        return Batch(compression, data), len(plain)

    def _refer(self, job: Job) -> Job:
        whole, salt = job.tokens, job.salt or ""
        if len(whole) < WORTH_BYTES:
            return job
        at = self._sorted.bisect_left((salt, whole, 0))
        neighbours = [entry for entry in self._sorted[max(at - 1, 0) : at + 1] if entry[0] == salt]
        shared, base = max(((_common(whole, other), number) for _, other, number in neighbours), default=(0, 0))
        if shared >= WORTH_BYTES:
            job = structs.replace(job, tokens=whole[shared:], base=base, shared=shared)
        known = job.number in self._store.prompts
        for entry in self._store.note(job, whole):
            self._sorted.discard(entry)
        if not known and job.number in self._store.prompts:
            self._sorted.add((salt, whole, job.number))
        return job


class Unpacker:
    def __init__(self) -> None:
        self._store = Store()
        self._zstd = zstandard.ZstdDecompressor()

    def unpack(self, batch: Batch) -> tuple[list[Job], list[int]]:
        """The jobs with their whole prompts, and the numbers of those whose prefix is unknown here."""
        if batch.compression != "prefix":
            return _jobs.decode(zlib.decompress(batch.data) if batch.compression == "zlib" else batch.data), []
        heads, sizes, planes = _planes.decode(self._zstd.decompress(batch.data))
        tails = np.frombuffer(planes, np.uint8).reshape(ID_BYTES, -1).T.tobytes()
        jobs, forgotten, start = [], [], 0
        for job, size in zip(heads, sizes, strict=True):
            job.tokens, start = tails[start : start + size], start + size
            if job.shared:
                if job.base not in self._store.prompts:
                    forgotten.append(job.number)
                    continue
                job.tokens = self._store.prompts[job.base][1][: job.shared] + job.tokens
            self._store.note(job, job.tokens)
            job.base = job.shared = 0
            jobs.append(job)
        return jobs, forgotten


def _common(one: bytes, other: bytes) -> int:
    """Bytes in the token ids that two prompts start with alike."""
    count = min(len(one), len(other)) // ID_BYTES
    if one[:WORTH_BYTES] != other[:WORTH_BYTES]:
        return 0
    differs = np.frombuffer(one, np.int32, count) != np.frombuffer(other, np.int32, count)
    return ID_BYTES * (int(differs.argmax()) if differs.any() else count)
