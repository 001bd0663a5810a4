import random
from collections import Counter, defaultdict

import pytest

from flametune.engine.schedule.pinning import Pinning
from flametune.engine.settings.knobs import Tuning
from policies import add

pacing = pytest.mark.parametrize("paced", [False, True], ids=["burst", "paced"])
pool_sizes = pytest.mark.parametrize("shards", [2, 4, 8])


def make(shards=2, **knobs):
    pinning = Pinning(shards)
    pinning.tune(Tuning(**knobs), None)
    for shard in range(shards):
        pinning.shard_up(shard, 0)
    return pinning


def route(prompts, shards=2, paced=False):
    pinning, tickets = make(shards), []
    for parts in prompts:
        tickets.append(add(pinning, *parts, tokens=64 * sum(blocks for _, blocks in parts)))
        if paced:
            list(pinning.release(0))
    list(pinning.release(0))
    return [ticket.shard for ticket in tickets]


def busiest_over_mean(routes, shards):
    return max(Counter(routes).values()) * shards / len(routes)


def shuffled_documents(count, questions):
    documents = list(range(count)) * questions
    random.Random(1).shuffle(documents)
    return documents


def homes(documents, routes):
    found = defaultdict(set)
    for document, shard in zip(documents, routes, strict=True):
        found[document].add(shard)
    return found


def test_a_labelled_document_stays_on_the_shard_that_had_the_least_work():
    pinning = make()
    for document, tokens in ((0, 900), (1, 100), (2, 100), (0, 900)):
        add(pinning, document=document, tokens=tokens)
    assert [ticket.shard for ticket in pinning.release(0)] == [0, 1, 1, 0]


def test_without_labels_a_document_is_a_known_prefix_of_half_the_prompt():
    prompts = [[(name, 1) for name in blocks] for blocks in ("abc", "ade", "abf", "adg")]
    assert route(prompts) == [0, 1, 0, 1]


@pacing
@pool_sizes
@pytest.mark.parametrize("own_blocks", [0, 1, 30])
def test_a_long_system_prompt_spreads(paced, shards, own_blocks):
    routes = route([[("system", 40), (number, own_blocks)] for number in range(24 * shards)], shards, paced)
    assert busiest_over_mean(routes, shards) < 1.3


@pacing
@pool_sizes
def test_documents_behind_a_long_system_prompt_spread_and_stay_pinned(paced, shards):
    documents = shuffled_documents(16 * shards, questions=4)
    prompts = [[("system", 60), (document, 20), (f"q{number}", 1)] for number, document in enumerate(documents)]
    routes = route(prompts, shards, paced)
    assert busiest_over_mean(routes, shards) < 1.3
    assert all(len(shards) == 1 for shards in homes(documents, routes).values())


@pacing
@pytest.mark.parametrize(("shards", "weights"), [(2, [7, 3]), (2, [1, 1, 1]), (4, [1, 1, 1]), (4, [1] * 5)])
def test_several_system_prompts_load_the_shards_evenly(paced, shards, weights):
    systems = random.Random(1).choices(range(len(weights)), weights, k=300 * shards)
    routes = route([[(system, 40), (f"q{number}", 2)] for number, system in enumerate(systems)], shards, paced)
    assert busiest_over_mean(routes, shards) < 1.2


def test_one_label_on_all_requests_spreads():
    pinning = make()
    for _ in range(40):
        add(pinning, document=0, tokens=1000)
    assert Counter(ticket.shard for ticket in pinning.release(0)) == {0: 20, 1: 20}


@pacing
@pytest.mark.parametrize(("count", "questions"), [(4, 4), (64, 4), (8, 32), (4, 64)])
def test_plain_documents_stay_pinned(paced, count, questions):
    documents = shuffled_documents(count, questions)
    routes = route([[(document, 50), (f"q{number}", 1)] for number, document in enumerate(documents)], paced=paced)
    assert all(len(shards) == 1 for shards in homes(documents, routes).values())


def test_without_affinity_shards_take_turns():
    pinning = make(3, affinity=False)
    for _ in range(4):
        add(pinning, ("same", 10))
    assert [ticket.shard for ticket in pinning.release(0)] == [0, 1, 2, 0]


def test_a_retry_passes_over_the_shard_that_failed_it():
    pinning = make()
    add(pinning, ("doc", 10))
    add(pinning, ("doc", 10), avoid=0)
    assert [ticket.shard for ticket in pinning.release(0)] == [0, 1]


def test_a_request_waits_again_after_a_death_and_is_given_up_after_four():
    pinning, given_up = make(1), []
    ticket = add(pinning, ("doc", 10))
    for _ in range(4):
        assert list(pinning.release(0)) == [ticket]
        given_up.append(pinning.shard_down(0))
        assert ticket.shard is None and not list(pinning.release(0))
        pinning.shard_up(0, 0)
    assert given_up == [[], [], [], [ticket]] and not pinning.waiting
