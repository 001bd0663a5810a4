"""The main job on real cards, with a small model that needs no account: `./setup test -m gpu`."""

import asyncio
import importlib.metadata
import os
from collections import Counter

import pytest

from flametune.engine import api
from flametune.engine.devices.cards import visible_cards
from flametune.engine.devices.toolkit import KERNEL_PACKAGES, installed
from flametune.engine.experiment.burst import run_burst
from flametune.engine.experiment.compare import run_pairs
from flametune.engine.experiment.rig import Rig
from flametune.engine.model.shape import GIB
from flametune.engine.settings.knobs import KNOBS
from flametune.engine.settings.overrides import override, parse_pairs
from flametune.engine.settings.schema import Step
from support import shard_processes, until

CARDS = visible_cards()
pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not CARDS, reason="this machine has no NVIDIA card")]

WORK = {"device": "gpu", "model": "Qwen/Qwen3-0.6B", "max_model_len": 8192, "documents": 32, "document_tokens": 4096}
# Such as "model=Qwen/Qwen3-8B pool.vllm.tensor_parallel_size=2".
CHANGES = parse_pairs(os.environ.get("FLAMETUNE_TEST_SET", "").split(), "FLAMETUNE_TEST_SET")


@pytest.fixture(scope="module")
def ours():
    settings = api.load_preset("reuse", WORK | CHANGES).settings
    return override(settings, {"shards": settings.pool.shards or min(len(CARDS) // settings.pool.cards, 2)})


@pytest.fixture(scope="module")
def theirs(ours):
    return override(ours, {"backend": "standalone"})


@pytest.fixture(scope="module")
async def rig(ours, theirs):
    free_before = [card.memory("free") for card in CARDS]
    async with Rig([ours, theirs], turns=True) as rig:
        yield rig
    assert [card.memory("free") for card in CARDS] == pytest.approx(free_before, abs=GIB), "memory was left on a card"


@pytest.fixture
def report(record_property):
    return lambda line: record_property("report", line)


async def test_a_burst_reaches_the_reuse_that_its_workload_holds(rig, ours, report):
    versions = {name: importlib.metadata.version(name) for name in ("flametune", "vllm", "torch")}
    report(f"{versions}, kernels {[installed(name) for name in KERNEL_PACKAGES]}")
    report(f"{len(CARDS)} × {CARDS[0].name}")
    summary = await run_burst(rig, ours, "first")
    pool, load = rig.pool.describe(), await rig.workloads.get(ours)
    report(f"{pool.model} on {pool.hardware}, KV for {pool.kv_tokens:,} tokens, {pool.limits}")
    report(f"{summary.requests_per_s:.1f} req/s, reuse {summary.reuse:.1%}")
    assert summary.clean and summary.completed == load.runnable
    assert summary.cached_tokens >= 0.9 * load.reusable_tokens


async def test_nvml_reads_the_cards_that_the_shards_use(rig, ours, report):
    await rig.use(ours)
    await until(lambda: all(reading.gpu_gib for reading in rig.pool.readings()), 10)
    report(str([(one.gpu, one.gpu_gib, one.power_w) for one in rig.pool.readings()]) + " as use, GiB and watts")
    assert all(reading.gpu_gib > CARDS[0].memory("total") / GIB / 2 for reading in rig.pool.readings())


@pytest.mark.parametrize("name", KNOBS)
async def test_each_knob_turns_and_no_request_is_lost(rig, ours, report, name):
    pool = await rig.use(ours)
    value = KNOBS[name].toggled(pool.values()[name], pool.knobs.limits)
    summary = await run_burst(rig, override(ours, {name: value}), name)
    report(f"{value}: {summary.requests_per_s:.1f} req/s, reuse {summary.reuse:.1%}")
    assert summary.clean and summary.completed == summary.requests and summary.tuning[name] == value


async def test_a_sleeping_pool_gives_up_its_memory_and_wakes_again(rig, ours, report):
    pool = await rig.use(ours)
    awake = CARDS[0].memory("used")
    await pool.sleep()
    asleep = CARDS[0].memory("used")
    await pool.wake()
    report(f"{awake / GIB:.1f} GiB awake, {asleep / GIB:.1f} GiB asleep")
    assert asleep < awake / 4
    assert (await run_burst(rig, ours, "awake")).clean


async def test_standalone_takes_turns_and_does_the_same_work(rig, ours, theirs, report):
    found = await run_pairs(rig, Step("standalone", theirs), Step("pool", ours), 3)
    report(f"pool over standalone {found.ratio}, interval {found.interval}; {' '.join(found.warnings)}")
    assert all(pair.a.output_tokens == pair.b.output_tokens > 0 for pair in found.pairs)
    assert not [warning for warning in found.warnings if "KV" in warning]


async def test_a_killed_engine_loses_no_request_and_comes_back_with_its_cache_size(rig, ours, report):
    pool, landed = await rig.use(ours), Counter()
    kv_tokens = pool.describe().kv_tokens
    rig.outputs = lambda _, flight: landed.update([flight.request.id])
    running = asyncio.create_task(run_burst(rig, override(ours, {"max_seqs": 2}), "killed"))
    await until(lambda: landed, 600)
    shard_processes(pool, 0)[1].kill()
    summary = await running
    await pool.reset()
    report(f"KV for {kv_tokens:,} tokens before, and {pool.describe().kv_tokens:,} after")
    assert (summary.completed, summary.faults, set(landed.values())) == (summary.requests, 1, {1})
    assert pool.describe().kv_tokens > 0.95 * kv_tokens
