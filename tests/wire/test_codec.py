import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from flametune.engine.wire import codec
from flametune.engine.wire.codec import Packer, Unpacker
from flametune.engine.wire.frames import Frames, frame
from flametune.engine.wire.messages import Job

DOCUMENTS = np.random.default_rng(0).integers(0, 2**31, (3, 600), dtype=np.int32)
prompts = st.tuples(
    st.integers(0, 2), st.integers(0, 600), st.integers(0, 2), st.integers(0, 200), st.sampled_from([None, "a"])
)


def job(number, first, length, second=0, more=0, salt=None):
    return Job(number, DOCUMENTS[first, :length].tobytes() + DOCUMENTS[second, :more].tobytes(), 5, salt=salt)


@given(
    st.lists(
        st.tuples(st.sampled_from(["none", "zlib", "prefix", "prefix"]), st.lists(prompts, max_size=6)), max_size=12
    )
)
def test_batches_arrive_whole_under_any_mix_of_compressions_and_evictions(batches):
    packer, unpacker, numbers = Packer(), Unpacker(), iter(range(1, 1000))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(codec, "STORE_BYTES", 3000)
        for compression, specs in batches:
            jobs = [job(next(numbers), *spec) for spec in specs]
            assert unpacker.unpack(packer.pack(jobs, compression)[0]) == (jobs, [])
            assert sum(len(prompt) for _, prompt, _ in packer._sorted) <= 3000


def test_a_known_prefix_crosses_as_a_reference_but_never_between_tenants():
    packer = Packer()
    sizes = [len(packer.pack([job(n, 0, 600, salt=salt)], "prefix")[0].data) for n, salt in enumerate(("a", "a", "b"))]
    assert sizes[1] < 60 and min(sizes[0], sizes[2]) > 2000


def test_a_shard_that_forgot_a_prefix_says_so():
    packer = Packer()
    packer.pack([job(1, 0, 600)], "prefix")
    batch, _ = packer.pack([job(2, 0, 600), job(3, 1, 100)], "prefix")
    assert Unpacker().unpack(batch) == ([job(3, 1, 100)], [2])


@given(st.lists(st.binary(max_size=50)), st.integers(1, 40))
def test_messages_survive_any_cutting_of_the_stream(messages, size):
    stream, frames = b"".join(map(frame, messages)), Frames(bytes)
    assert [
        one for start in range(0, len(stream), size) for one in frames.feed(stream[start : start + size])
    ] == messages
