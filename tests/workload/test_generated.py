import zlib
from collections import Counter, OrderedDict

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from flametune.engine.model.tokenizer import Text, Tokenizer
from flametune.engine.settings.schema import WorkloadSettings
from flametune.engine.workload import reuse
from flametune.engine.workload.request import Blocks, make_tokens
from flametune.engine.workload.source import Workload


def generate(tokenizer, **settings):
    load = Workload(
        WorkloadSettings(**{"documents": 4, "document_tokens": 300, **settings}), 32_768, 128_256, lambda: tokenizer
    )
    return list(load.arrivals())


@pytest.mark.parametrize("name", ["HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2", "google-t5/t5-small"])
def test_prompts_have_exactly_the_length_asked_for(name):
    tokenizer = Tokenizer(name)
    for system in (0, 77):
        texts = [
            Text(request.made(), special=False)
            for _, request in generate(tokenizer, system_tokens=system, document_tokens=3001)
        ]
        assert {len(ids) for ids in tokenizer.encode(texts, once=False)} == {system + 3001 + 16}


def test_documents_compress_as_prose_does(tokenizer):
    text = generate(tokenizer, documents=1, document_tokens=16_000)[0][1].made().encode()
    assert all(2.5 < len(text) / len(zlib.compress(text, level)) < 3.5 for level in (1, 6, 9))


def test_the_seed_fixes_prompts_order_and_arrivals(tokenizer):
    first, again, other = (
        [(due, request.made()) for due, request in generate(tokenizer, seed=seed, arrival="poisson")]
        for seed in (1, 1, 2)
    )
    assert first == again
    assert not {prompt for _, prompt in first} & {prompt for _, prompt in other}


def test_lengths_popularity_and_rate_follow_the_settings(tokenizer):
    arrivals = generate(
        tokenizer,
        documents=100,
        questions=10,
        document_tokens=10,
        document_tokens_max=1000,
        popularity=1,
        arrival="poisson",
        rate=50,
    )
    lengths, asked = (
        [request.tokens - 16 for _, request in arrivals],
        Counter(request.document for _, request in arrivals),
    )
    assert 10 <= min(lengths) < 20 and 700 < max(lengths) <= 1000
    assert asked[0] > 5 * asked[20]
    assert arrivals[-1][0] == pytest.approx(20, rel=0.15)


def test_shuffled_turns_keep_their_order_and_extend_their_history(tokenizer):
    seen = {}
    for _, request in generate(tokenizer, turns=3):
        assert request.after is None or request.made().startswith(seen[request.after])
        seen[request.turn] = request.made()
    assert len(seen) == 48


def test_trace_tokens_share_exactly_the_prefix_that_their_ids_describe():
    alphabet = np.arange(100, 40_000, dtype=np.int32)
    a, b = (
        make_tokens(Blocks(1100, ids, 512), n, 1, alphabet)
        for n, ids in enumerate(([2**64 - 1, 7, 8], [2**64 - 1, 7, 2**32 + 8]))
    )
    assert len(a) == len(b) == 1100
    assert (a != b).argmax() == 1024
    assert (make_tokens(Blocks(50), 1, 1, alphabet) != make_tokens(Blocks(50), 2, 1, alphabet)).all()


@given(st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=5), max_size=40), st.integers(1, 30))
def test_the_reuse_curve_equals_a_simulated_cache(prompts, room):
    counted, cache, hits = reuse.Reuse(), OrderedDict(), 0
    for ids in prompts:
        counted.add(Blocks(8 * len(ids), ids, 8))
        for end in range(len(ids)):
            hits += 8 * (cache.pop(key := tuple(ids[: end + 1]), None) is not None)
            cache[key] = True
            if len(cache) > room:
                cache.popitem(last=False)
    sizes, reused = counted.curve()
    assert max(reused[sizes <= 8 * room], default=0) == hits


def test_a_sampled_estimate_is_close_even_with_one_hot_block(monkeypatch):
    monkeypatch.setattr(reuse, "FOLLOWED", 20_000)
    counted = reuse.Reuse()
    for row in range(40_000):
        counted.add(Blocks(40, [0, 1 + row // 2, 1, 10**6 + row], 10))
    assert counted.curve()[1][-1] / 1_600_000 == pytest.approx(0.5, abs=0.015)
    assert counted.sampled_one_in > 1
