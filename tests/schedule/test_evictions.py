"""The map's model of evictions, held against vLLM's own prefix cache and the KV events that it publishes."""

import random
from types import SimpleNamespace

import numpy as np
import pytest

from flametune.engine.schedule.tree import block_keys
from flametune.engine.settings.knobs import Tuning
from policies import add, drain, make
from simulation import Call, Simulation, new_scheduler

KV_TOKENS = 16_384
DOCUMENT_BLOCKS = 16
DOCUMENTS = range(100, 124)


def mixed_calls(count):
    """Questions on documents, among short prompts. Nearly all stop long before their limit."""
    draw = random.Random(1)
    for _ in range(count):
        own = [draw.randrange(2000, 9000) for _ in range(draw.randrange(1, 60))]
        document = [draw.choice(DOCUMENTS)] * 64 * DOCUMENT_BLOCKS if draw.random() < 0.5 else []
        yield Call(np.array(document + own, np.int32), draw.choice([200, 4000]), stops_after=draw.randint(1, 120))


def follow_events(scheduler):
    """The first token of each block that vLLM's scheduler has in its cache, by the block's hash."""
    from vllm.distributed.kv_events import BlockStored

    stored = {}

    def publish(batch):
        for event in batch.events:
            if isinstance(event, BlockStored):
                stored.update(zip(event.block_hashes, event.token_ids[::64], strict=True))
            else:
                for removed in event.block_hashes:
                    stored.pop(removed, None)

    scheduler.kv_cache_manager.block_pool.enable_kv_cache_events = True
    scheduler.kv_event_publisher = SimpleNamespace(publish=publish)
    return stored


def test_the_map_follows_kv_events_over_a_long_mixed_run_with_early_stops():
    scheduler = new_scheduler(1)
    simulation = Simulation(scheduler, 1, KV_TOKENS, Tuning())
    stored, verdicts = follow_events(simulation.engines[0].scheduler), []
    for call in mixed_calls(500):
        simulation.run([call])
        blocks = list(stored.values())
        for token in DOCUMENTS:
            believed = block_keys(np.full(64, token, np.int32).tobytes())[0] in scheduler.root.children
            verdicts.append((believed, blocks.count(token) == DOCUMENT_BLOCKS))
    assert 0.3 < np.mean([really for _, really in verdicts]) < 0.7
    assert np.mean([believed != really for believed, really in verdicts]) < 0.01


@pytest.mark.parametrize("clients", [4, 12])
def test_predicted_hits_are_vllm_s_hits_when_requests_overlap(clients):
    timings = Simulation(new_scheduler(1), 1, KV_TOKENS, Tuning()).run(mixed_calls(800), clients)
    questions = [timing for timing in timings if timing.call.keys]
    hits = [timing.cached_tokens == 64 * DOCUMENT_BLOCKS for timing in questions]
    predicted = [timing.ticket.cached_blocks == DOCUMENT_BLOCKS for timing in questions]
    assert 0.3 < np.mean(hits) < 0.7
    assert np.mean(np.not_equal(hits, predicted)) < 0.03


def test_short_prompts_age_one_by_one_and_do_not_crowd_out_documents():
    scheduler, questions = make(1, kv_blocks=300), []
    for number in range(600):
        questions.append(add(scheduler, (number % 10, 20)))
        short = add(scheduler, output=200)
        for ticket in list(scheduler.release(0)):
            scheduler.started(ticket, 0)
            scheduler.finish(ticket, 200 if ticket is short else 8)
    assert all(ticket.cached_blocks == 20 for ticket in questions[10:])


def test_a_prompt_that_was_withdrawn_before_its_first_token_is_not_cached():
    scheduler = make(1)
    withdrawn = add(scheduler, ("doc", 20))
    list(scheduler.release(0))
    scheduler.finish(withdrawn)
    again = add(scheduler, ("doc", 20))
    drain(scheduler)
    assert again.cached_blocks == 0
