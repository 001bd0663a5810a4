"""Ray and Flame. Each test runs again inside a network namespace that has only loopback."""

import asyncio
import os
from collections import Counter

import psutil
import pytest

from flametune.engine import api
from flametune.engine.errors import InputError
from flametune.engine.measure.events import Tick
from support import SMALL, burst, gone, in_own_network, until


def engines():
    return [process for process in psutil.process_iter() if "EngineCore" in process.name() and same_network(process)]


def same_network(process):
    return os.path.realpath(f"/proc/{process.pid}/ns/net").rpartition("/")[2] == os.readlink("/proc/self/ns/net")


async def exercise(pool, events):
    """Knobs are live, readings arrive, and a batch above Flame's message limit crosses."""
    reused = await burst(pool, gc_freeze=False, token_budget=512)
    assert (reused.completed, reused.cached_tokens, reused.shard_requests) == (32, 8 * 3 * 2048, [16, 16])
    large = await burst(
        pool,
        documents=2,
        questions=80,
        document_tokens=16_000,
        output_tokens=1,
        compression="none",
        order="arrival",
        batch_limit=80,
        batch_window_ms=5000,
    )
    assert large.completed == 160 and large.wire_bytes > 2 * 4 * 2**20
    assert all(reading.host_gib for reading in [event for event in events if isinstance(event, Tick)][-1].shards)


async def survive(pool, fault):
    landed = Counter()
    pool.rig.outputs = lambda _, flight: landed.update([flight.request.id])
    running = asyncio.create_task(burst(pool, documents=100, token_budget=2048, max_seqs=16))
    await until(lambda: landed)
    await asyncio.to_thread(fault)
    summary = await running
    assert (summary.completed, len(landed), set(landed.values())) == (400, 400, {1})
    assert summary.faults


async def test_ray_runs_on_two_nodes_and_survives_the_loss_of_one(tokenizer, request):
    if await in_own_network(request):
        return
    from ray_cluster import nodes

    with nodes(2) as (cluster, machines):
        changes, events = SMALL | {"backend": "ray", "address": cluster.address}, []
        with pytest.raises(InputError, match="needs 2 GPUs, but back end ray has 0"):
            await api.run(api.load_preset("reuse", changes | {"device": "gpu"}))
        async with api.open_pool(api.load_preset("reuse", changes), listener=events.append) as pool:
            started = engines()
            assert len({shard.parent().environ()["RAY_RAYLET_PID"] for shard in started}) == 2
            await exercise(pool, events)
            await survive(pool, lambda: cluster.remove_node(machines[1], allow_graceful=False))
            assert (await burst(pool)).shard_requests == [16, 16]
            started += engines()
        await until(lambda: gone(started), 10)


async def test_flame_runs_replaces_a_dead_worker_and_releases_everything(tokenizer, request):
    """With FLAME_ENDPOINT set, start pytest in the real cluster's namespace with ONLY_LOOPBACK=1."""
    if await in_own_network(request):
        return
    import flamepy
    from flame_stand_in import flame_endpoint

    with flame_endpoint() as address:
        events = []
        async with api.open_pool(
            api.load_preset("reuse", SMALL | {"backend": "flame", "address": address}), listener=events.append
        ) as pool:
            started = engines()
            await exercise(pool, events)
            # An EngineCore's parent is the shard, then comes its guard, and then Flame's worker.
            # Flame 0.6 itself never recovers the executor of a killed worker, so there the shard dies instead.
            await survive(pool, started[0].parents()[0 if "FLAME_ENDPOINT" in os.environ else 2].kill)
            assert (await burst(pool)).clean
            started += engines()
        await until(lambda: gone(started), 10)
        connection = flamepy.connect(address)
        assert not [one for one in connection.list_sessions() if one.state == flamepy.SessionState.OPEN]
        assert not [one for one in connection.list_applications() if one.name.startswith("flametune")]
