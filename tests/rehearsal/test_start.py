"""Our real start-up, turn-taking and shutdown on vLLM's CUDA platform. Only the driver and the worker stand in."""

import asyncio
import json
import os
import signal
from collections import Counter
from pathlib import Path

import psutil
import pytest

from flametune.engine import api
from flametune.engine.devices.cards import visible_cards
from flametune.engine.errors import RunError
from flametune.engine.experiment.burst import run_burst
from flametune.engine.experiment.rig import Rig
from flametune.engine.measure.events import Measured, Noted
from flametune.engine.model.shape import GIB, LLAMA_SHAPE, SMALL_MODEL
from flametune.engine.settings.overrides import override
from support import in_own_network, pytest_in_own_network, until

ON_CARDS = {
    "model": LLAMA_SHAPE,
    "tokenizer": SMALL_MODEL,
    "pool.vllm.worker_cls": "rehearsal.worker.StandInWorker",
    "documents": 4,
    "document_tokens": 1024,
    "output_tokens": 8,
}


def settings(**changes):
    return api.load_preset("reuse", ON_CARDS | changes).settings


def workers():
    """What each worker found, in the order that they started."""
    files = Path(os.environ["STAND_IN_FOLDER"]).glob("worker-*.json")
    return sorted((json.loads(file.read_text()) for file in files), key=lambda found: found["at"])


def used_gib():
    return [card.memory("used") / GIB for card in visible_cards()]


async def test_two_b200s_as_one_shard_take_turns_with_standalone_and_survive_a_dead_rank(machine, request):
    if await in_own_network(request, machine("b200", 2)):
        return
    ours, events = settings(**{"pool.vllm.tensor_parallel_size": 2}), []
    theirs = override(ours, {"backend": "standalone"})
    shared_before = set(os.listdir("/dev/shm"))
    async with Rig([ours, theirs], events.append, turns=True) as rig:
        sizes = []
        for arm in (ours, theirs, ours):
            burst = await run_burst(rig, arm, "turn")
            assert (burst.device, burst.completed, burst.cached_tokens, burst.clean) == ("gpu", 16, 4 * 3 * 1024, True)
            sizes.append(rig.pool.describe().kv_tokens)
        assert len(set(sizes)) == 1 and rig.pool.describe().hardware == "1 × 2 B200"

        # Both arms got FlashInfer with what it builds by, and the same allocator.
        assert sorted(found["card"] for found in workers()) == [0, 0, 1, 1]
        for found in workers():
            assert found["cuda"] and found["flashinfer"] and found["ninja"] and found["nvcc"] and found["extensible"]
            assert found["attention"] == "FLASHINFER"
        assert any("download-kernels" in event.text for event in events if isinstance(event, Noted))
        await until(lambda: rig.pool.readings()[0].cards)
        [reading] = rig.pool.readings()
        assert (reading.power_w, [card.power_w for card in reading.cards]) == (300, [100, 200])

        landed = Counter()
        rig.outputs = lambda _, flight: landed.update([flight.request.id])
        running = asyncio.create_task(run_burst(rig, override(ours, {"arrival": "concurrency", "concurrency": 1}), ""))
        await until(lambda: landed)
        os.kill(next(found["pid"] for found in workers()[:2] if found["card"] == 1), signal.SIGKILL)
        burst = await running
        assert (burst.completed, burst.faults, set(landed.values())) == (16, 1, {1})
        # The new ranks found only what the sleeping arm keeps.
        assert [found["free_gib"] for found in workers()[4:]] == [177, 177]
    assert used_gib() == [0, 0]
    assert set(os.listdir("/dev/shm")) <= shared_before


async def test_a_model_that_needs_the_whole_card_takes_turns_by_restarting(machine, request):
    if await in_own_network(request, machine("desktop", 1)):
        return
    # 21 GiB of weights: too much for the share of a pool that sleeps.
    large = settings(**{"pool.vllm.hf_overrides": {"num_hidden_layers": 47}, "max_model_len": 2048})
    other, events = override(large, {"pool.vllm.enable_prefix_caching": False}), []
    async with Rig([large, other], events.append, turns=True) as rig:
        for arm in (large, other):
            await run_burst(rig, arm, "turn")
    assert [event.summary.cached_tokens for event in events if isinstance(event, Measured)] == [4 * 3 * 1024, 0]
    assert any("take turns by restarting" in event.text for event in events if isinstance(event, Noted))
    # Each start found the memory of the one before free.
    assert [found["free_gib"] for found in workers()] == [24, 24, 24]


async def test_two_ray_pools_take_turns_on_the_cluster_s_only_gpu(machine, request):
    if await in_own_network(request, machine("h100", 1)):
        return
    from ray_cluster import nodes

    with nodes(1, num_gpus=1) as (cluster, _):
        one = settings(backend="ray", address=cluster.address)
        other = override(one, {"pool.vllm.enable_prefix_caching": False})
        async with Rig([one, other], turns=True) as rig:
            assert [(await run_burst(rig, arm, "turn")).completed for arm in (one, other)] == [16, 16]
    assert [(found["free_gib"], found["flashinfer"]) for found in workers()] == [(79, True), (79, True)]


async def test_an_old_driver_is_refused_before_any_process_starts(machine, request):
    if await in_own_network(request, machine("b200", 1) | {"STAND_IN_CUDA": "12080"}):
        return
    with pytest.raises(RunError, match="driver supports CUDA 12, but vLLM's PyTorch needs 13"):
        await api.run(api.load_preset("reuse", ON_CARDS))
    assert not workers() and not psutil.Process().children()


async def test_the_tests_for_real_cards_pass_here_as_far_as_they_can_tell(machine):
    changes = " ".join(f"{key}={value}" for key, value in ON_CARDS.items())
    variables = machine("h100", 1) | {"FLAMETUNE_TEST_SET": changes}
    printed = await pytest_in_own_network(["tests/gpu", "-m", "gpu"], variables)
    assert "flametune on real cards" in printed and "GiB asleep" in printed and "skipped" not in printed
