import random
from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from flametune.engine.schedule.burst_end import even_out
from flametune.engine.settings.knobs import Tuning
from policies import add, drain, make

NARROW = {"token_budget": 64}


def test_a_burst_does_not_scatter_although_nothing_has_finished():
    for placement in ("sticky", "cost"):
        scheduler, documents = make(order="arrival", placement=placement), list(range(32)) * 4
        random.Random(1).shuffle(documents)
        tickets = [add(scheduler, (document, 100)) for document in documents]
        assert list(scheduler.release(0)) == tickets
        assert len({(document, ticket.shard) for document, ticket in zip(documents, tickets, strict=True)}) == 32
        assert 56 <= sum(ticket.shard for ticket in tickets) <= 72


def test_without_affinity_shards_take_turns():
    scheduler = make(3, affinity=False, order="arrival")
    for _ in range(6):
        add(scheduler, ("same", 10))
    assert [ticket.shard for ticket in scheduler.release(0)] == [0, 1, 2, 0, 1, 2]


@given(
    placement=st.sampled_from(["sticky", "cost"]), order=st.sampled_from(["arrival", "cache"]), shards=st.integers(2, 8)
)
def test_a_shared_system_prompt_does_not_draw_all_traffic(placement, order, shards):
    scheduler = make(shards, placement=placement, order=order, token_budget=2048)
    for number in range(40 * shards):
        add(scheduler, ("system", 200), (number, 10))
    counts = Counter(shard for _, shard in drain(scheduler))
    assert len(counts) == shards and max(counts.values()) < 80


def test_a_system_prompt_spreads_at_light_load_too():
    scheduler, running, shards = make(), [], []
    for number in range(100):
        running.append(add(scheduler, ("system", 200), (number, 1)))
        shards += [ticket.shard for ticket in scheduler.release(0)]
        scheduler.started(running[-1], 0)
        if len(running) > 3:
            scheduler.finish(running.pop(0))
    assert 35 < sum(shards) < 65


def test_one_busy_shard_does_not_turn_affinity_off_for_the_others():
    scheduler = make(3, order="arrival")
    for name, blocks in (("huge", 5000), ("a", 100), ("b", 100)):
        add(scheduler, (name, blocks))
    _, a, b = scheduler.release(0)
    for name in "baab":
        add(scheduler, (name, 100))
    assert [ticket.shard for ticket in scheduler.release(0)] == [b.shard, a.shard, a.shard, b.shard]


def test_load_is_counted_in_work_and_not_in_requests():
    scheduler = make(order="arrival")
    long, *short = [add(scheduler, (name, 500 if name == 0 else 10)) for name in range(40)]
    list(scheduler.release(0))
    assert {ticket.shard for ticket in short} == {1 - long.shard}


def test_a_small_prefix_is_copied_when_its_holder_is_far_behind():
    scheduler = make(order="arrival")
    first, second = add(scheduler, ("doc", 4), ("long", 2000)), add(scheduler, ("doc", 4), ("short", 4))
    list(scheduler.release(0))
    assert first.shard != second.shard


def test_the_map_learns_of_evictions_and_stays_bounded():
    scheduler = make(1, kv_blocks=250)
    for name in (*range(1000), "a", "b", "a", "c"):
        add(scheduler, (name, 100))
        drain(scheduler)
    assert len(scheduler.root.children) == 2
    kept, evicted = add(scheduler, ("a", 100)), add(scheduler, ("b", 100))
    drain(scheduler)
    assert (kept.cached_blocks, evicted.cached_blocks) == (100, 0)


def test_tenants_share_no_prefix():
    scheduler = make(1)
    tickets = [add(scheduler, ("doc", 10), salt=salt) for salt in ("a", "b", None, "a")]
    drain(scheduler)
    assert [ticket.cached_blocks for ticket in tickets] == [0, 0, 0, 10]


def test_each_document_is_computed_once_though_the_corpus_overflows_and_all_are_overdue():
    for now in (0, 1000):
        scheduler, documents = make(kv_blocks=1500, token_budget=8192), list(range(100)) * 4
        random.Random(2).shuffle(documents)
        for document in documents:
            add(scheduler, (document, 100))
        assert sum(ticket.cached_blocks == 0 for ticket, _ in drain(scheduler, now)) == 100


def test_the_least_uncached_work_goes_first():
    scheduler = make(1, **NARROW)
    add(scheduler, ("resident", 300))
    drain(scheduler)
    long, short, cached = (
        add(scheduler, ("a", 50)),
        add(scheduler, ("b", 20)),
        add(scheduler, ("resident", 300), ("c", 5)),
    )
    assert [ticket for ticket, _ in drain(scheduler)] == [cached, short, long]


def test_at_light_load_nothing_is_held():
    scheduler = make()
    ticket = add(scheduler, ("a", 2000))
    assert list(scheduler.release(0)) == [ticket]


def test_a_long_request_does_not_starve():
    scheduler, running = make(1, max_wait_s=5, **NARROW), []
    long = add(scheduler, ("long", 1000))
    for tenth in range(200):
        for twin in range(3):
            add(scheduler, (f"{tenth} {twin}", 3), now=tenth / 10)
        running += scheduler.release(tenth / 10)
        if long in running:
            break
        scheduler.finish(running.pop(0))
    assert 50 <= tenth <= 52


def test_a_request_that_can_still_meet_its_deadline_goes_before_one_that_cannot():
    scheduler = make(1, deadline=2, **NARROW)
    missed, timely = add(scheduler, ("a", 20), now=0), add(scheduler, ("b", 40), now=4.5)
    assert [ticket for ticket, _ in drain(scheduler, now=5)] == [timely, missed]


def test_with_deadlines_off_the_slo_changes_nothing_even_for_requests_that_were_late():
    scheduler = make(1, deadline=2, **NARROW)
    running = [add(scheduler, (name, 5)) for name in "xy"]
    list(scheduler.release(0))
    missed, timely = add(scheduler, ("a", 20), now=0), add(scheduler, ("b", 40), now=4.5)
    assert not list(scheduler.release(5))
    scheduler.tune(Tuning(deadlines=False, **NARROW), 2)
    for ticket in running:
        scheduler.finish(ticket)
    assert [ticket for ticket, _ in drain(scheduler, now=5)] == [missed, timely]


def test_a_retry_keeps_its_age():
    scheduler = make(1, order="arrival")
    new, retried = add(scheduler, ("a", 5), now=3), add(scheduler, ("b", 5), now=1)
    assert list(scheduler.release(3)) == [retried, new]


def test_a_retry_passes_over_the_shard_that_failed_it_unless_that_is_the_last():
    scheduler = make()
    add(scheduler, ("doc", 100))
    [(_, holder)] = drain(scheduler)
    add(scheduler, ("doc", 100), avoid=holder)
    assert [shard for _, shard in drain(scheduler)] == [1 - holder]
    scheduler.shard_down(1 - holder)
    add(scheduler, ("doc", 100), avoid=holder)
    assert [shard for _, shard in drain(scheduler)] == [holder]


def test_a_reply_that_comes_whole_leaves_its_prompt_in_the_map():
    scheduler = make(1)
    first = add(scheduler, ("doc", 10))
    list(scheduler.release(0))
    scheduler.finish(first, output_tokens=8)
    second = add(scheduler, ("doc", 10))
    list(scheduler.release(0))
    assert second.cached_blocks == 10


def test_the_end_of_a_burst_is_evened_out():
    costs = [50, 48, 47, 44, 41, 40, 38]
    totals = Counter({0: 10})
    for cost, shard in zip(costs, even_out(costs, {0: 10, 1: 0}), strict=True):
        totals[shard] += cost
    assert abs(totals[0] - totals[1]) <= 8


@given(seed=st.integers(0, 10**6))
def test_whatever_happens_each_request_is_in_one_place_and_nothing_leaks(seed):
    draw, scheduler = random.Random(seed), make(3, kv_blocks=40, deadline=20)
    unfinished, down = set(), set()
    for now in range(300):
        action = draw.random()
        if action < 0.5:
            unfinished.add(add(scheduler, *((draw.randrange(3), draw.randrange(6)) for _ in range(3)), now=now))
        elif action < 0.85 and unfinished:
            ticket = draw.choice(sorted(unfinished, key=lambda ticket: ticket.number))
            scheduler.started(ticket, now)
            if draw.random() < 0.8:
                scheduler.finish(ticket)
                unfinished.remove(ticket)
        elif action < 0.93:
            if (shard := draw.randrange(3)) in down:
                scheduler.shard_up(shard, 40 * 64)
            else:
                unfinished -= set(scheduler.shard_down(shard))
            down ^= {shard}
        else:
            knobs = {"order": draw.choice(["arrival", "cache"]), "affinity": draw.random() < 0.7, "token_budget": 64}
            scheduler.tune(Tuning(**knobs, max_wait_s=draw.choice([0, 30])), draw.choice([None, 20]))
        inside = {ticket for ticket in unfinished if ticket.shard is not None}
        for ticket in scheduler.release(now):
            assert ticket in unfinished and ticket not in inside and ticket.shard not in down
            inside.add(ticket)
    for shard in down:
        scheduler.shard_up(shard, 40 * 64)
    for ticket in [ticket for ticket in unfinished if ticket.shard is not None]:
        scheduler.finish(ticket)
        unfinished.remove(ticket)
    assert scheduler.waiting == len(unfinished)
    assert sorted(ticket.number for ticket, _ in drain(scheduler, 300)) == sorted(
        ticket.number for ticket in unfinished
    )
    scheduler.forget()
    assert not scheduler.root.children and not scheduler.root.waiting
    assert not scheduler.waiting and not any(cache.used_tokens for cache in scheduler.caches)
