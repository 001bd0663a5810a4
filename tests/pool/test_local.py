"""Real vLLM engines on the emulated device."""

import asyncio
import ipaddress
import itertools
import os
from pathlib import Path

import pytest

from flametune.engine.devices.dials import Dials
from flametune.engine.errors import InputError
from flametune.engine.measure.events import Measured, Tick
from flametune.engine.settings.knobs import KNOBS
from support import burst, shard_processes, until


async def test_affinity_reaches_the_ceiling_and_each_burst_starts_cold(live):
    first, second, scattered = await burst(live), await burst(live), await burst(live, affinity=False)
    assert first.cached_tokens == second.cached_tokens == 8 * 3 * 2048
    assert (first.completed, first.prompt_tokens, first.output_tokens) == (32, 32 * 2064, 32 * 8)
    assert first.shard_requests == scattered.shard_requests == [16, 16]
    assert scattered.cached_tokens == 8 * 2 * 2048


async def test_cache_order_keeps_the_reuse_that_arrival_order_loses(live):
    arrival, cache = [await burst(live, documents=80, order=order, token_budget=4096) for order in ("arrival", "cache")]
    assert cache.cached_tokens == 80 * 3 * 2048
    assert arrival.cached_tokens < 0.7 * cache.cached_tokens


async def test_compression_shrinks_the_bytes_that_cross(live):
    none, zlib, prefix = [
        await burst(live, compression=kind, document_tokens=12_000, documents=2) for kind in ("none", "zlib", "prefix")
    ]
    assert none.wire_bytes == none.input_bytes == pytest.approx(4 * none.prompt_tokens, rel=0.01)
    assert none.wire_bytes > 2 * zlib.wire_bytes > 8 * prefix.wire_bytes


async def test_a_shard_that_forgot_a_prefix_gets_the_prompt_again(live):
    await burst(live, documents=1)
    prompt = list(range(100, 1100))
    shard = (await live.generate(prompt, 1)).shard
    assert await live.rig.pool.shards[shard].call("reset")
    again = await live.generate([*prompt, 5], 3)
    assert (again.shard, again.prompt_tokens, again.output_tokens) == (shard, 1001, 3)


async def test_every_knob_turns_in_mid_burst_and_no_request_is_lost(live):
    running = asyncio.create_task(burst(live, documents=40))
    await until(lambda: live.rig.meter.tallies)
    for knob in itertools.cycle(KNOBS.values()):
        if not live.rig.meter.tallies:
            break
        live.tune(**{knob.name: knob.toggled(live.knobs[knob.name], live.rig.pool.knobs.limits)})
        await asyncio.sleep(0.03)
    summary = await running
    assert (summary.completed, summary.output_tokens, summary.mixed, summary.clean) == (160, 160 * 8, True, False)


def dials(live, index):
    with open(live.rig.pool.shards[index].link.process._folder / "dials", "rb") as file:
        return Dials.from_buffer_copy(file.read())


@pytest.mark.parametrize(
    ("knobs", "shape", "most"),
    [
        ({"token_budget": 256}, {"questions": 1, "output_tokens": 1}, 256),
        # With prompts of one token, a step has one token for each running request.
        ({"max_seqs": 3}, {"document_tokens": 0, "question_tokens": 1}, 3),
        ({"async_admission": False, "batch_limit": 2}, {"document_tokens": 0, "question_tokens": 1}, 2),
    ],
)
async def test_the_engine_s_steps_obey_the_live_limits(live, knobs, shape, most):
    async def tokens_a_step(**changes):
        await burst(live, **shape, **changes)
        before = dials(live, 0)
        await live.burst()
        return (dials(live, 0).step_tokens - before.step_tokens) / (dials(live, 0).steps - before.steps)

    assert most / 2 < await tokens_a_step(**knobs) <= most < await tokens_a_step()


async def test_a_knob_cannot_pass_the_limit_that_the_engines_started_with(live):
    with pytest.raises(InputError, match="above the pool's max_seqs_limit of 1024"):
        live.tune(max_seqs=2048)


async def test_collections_are_observed_and_unread_figures_are_none(live, events):
    events.clear()
    summary = await burst(live, documents=600, questions=1, document_tokens=40, gc_freeze=False)
    assert summary.gc_total_ms > summary.gc_max_ms > 0
    assert [event.summary for event in events if isinstance(event, Measured)] == [summary]
    ticks = [event for event in events if isinstance(event, Tick)]
    assert all(reading.power_w is None and reading.host_gib > 0 for reading in ticks[-1].shards)


async def test_a_bad_request_fails_alone_and_an_abandoned_one_is_freed(live):
    await burst(live, documents=1)
    with pytest.raises(InputError, match="out of vocabulary"):
        await live.generate([10**6])
    with pytest.raises(InputError, match="does not support logprobs"):
        await live.generate("hello", logprobs=1)
    with pytest.raises(InputError, match="chat template"):
        await live.generate([{"role": "assistant", "tool_calls": [{"function": 5}]}])
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(live.generate("hello", 16_000, ignore_eos=True), 0.2)
    # vLLM refuses this while any request holds a block.
    await live.rig.pool.reset()


async def test_salted_tenants_share_no_cache(live):
    await burst(live, documents=1)
    hits = [(await live.generate("the cat " * 300, 1, cache_salt=salt)).cached_tokens for salt in "aba"]
    assert hits[:2] == [0, 0] and hits[2] == 576


async def test_nothing_listens_beyond_this_machine_or_reports_usage(live):
    for index in range(2):
        for process in shard_processes(live.rig.pool, index):
            listening = [one for one in process.net_connections("inet") if not one.raddr]
            assert all(ipaddress.ip_address(one.laddr.ip).is_loopback for one in listening)
        log = live.rig.pool.shards[index].link.process.log
        assert log.stat().st_mode & 0o077 == 0
    # vLLM keeps a copy of every report that it sends.
    assert not list(Path(os.environ["VLLM_CONFIG_ROOT"]).glob("usage_stats*"))
