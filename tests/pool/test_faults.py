"""Real engines that die, hang or never start."""

import asyncio
import signal
from collections import Counter

import pytest

from flametune.engine import api
from flametune.engine.errors import InputError, RunError
from flametune.engine.measure.events import Noted
from support import burst, gone, shard_processes, until


@pytest.mark.parametrize(
    ("victims", "number", "reason"),
    [((0,), signal.SIGKILL, "SIGKILL"), ((1,), signal.SIGKILL, "EngineCore died"), ((0, 1), signal.SIGSTOP, "for 8 s")],
    ids=["shard killed", "EngineCore killed", "both kinds stopped"],
)
async def test_every_request_completes_exactly_once(live, events, victims, number, reason):
    landed = Counter()
    live.rig.outputs = lambda _, flight: landed.update([flight.request.id])
    running = asyncio.create_task(burst(live, documents=60, token_budget=4096))
    await until(lambda: landed)
    events.clear()
    # Victim 0 is shard 0's own process, and victim 1 is shard 1's EngineCore.
    trees = [shard_processes(live.rig.pool, index) for index in victims]
    for index, tree in zip(victims, trees, strict=True):
        tree[index].send_signal(number)
    summary = await running
    live.rig.outputs = None
    assert (summary.completed, summary.failed, summary.faults, summary.clean) == (240, 0, len(victims), False)
    assert len(landed) == 240 and set(landed.values()) == {1}
    notes = [event.detail for event in events if isinstance(event, Noted) and event.problem]
    assert len(notes) == len(victims) and all(reason in note and "log: " in note for note in notes)
    assert gone(process for tree in trees for process in tree)
    await live.rig.pool.reset()
    await until(lambda: all(reading.occupancy is not None for reading in live.rig.pool.readings()))
    assert (await live.burst()).clean


async def test_an_error_in_a_shard_s_own_task_restarts_it_and_loses_nothing(live, events, monkeypatch):
    await burst(live, documents=1, affinity=False)
    events.clear()

    async def broken(group):
        raise KeyError("broken")

    monkeypatch.setattr(live.rig.pool.shards[0], "_tokenize", broken)
    summary = await live.burst()
    assert (summary.completed, summary.faults) == (4, 1)
    await live.rig.pool.reset()
    assert any("broken" in event.detail for event in events if isinstance(event, Noted))


@pytest.mark.parametrize(
    ("changes", "kind", "message"),
    [
        ({"kv_gib": 500}, RunError, r"^Shard 0: The model leaves 144 GiB .*pool\.kv_gib.* \(log: .*\)\.$"),
        ({"pool.vllm.blok_size": 32}, InputError, "unknown key blok_size; the nearest is block_size"),
    ],
)
async def test_an_engine_that_cannot_start_says_why_in_one_sentence(changes, kind, message):
    with pytest.raises(kind, match=message):
        async with api.open_pool(api.load_preset("reuse", {"device": "emulated", "shards": 1, **changes})):
            pass
