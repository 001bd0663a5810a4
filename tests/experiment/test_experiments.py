"""Comparisons and searches, on real engines."""

import asyncio
import itertools
import re

import pytest

from flametune.engine import api
from flametune.engine.errors import InputError
from flametune.engine.experiment.burst import run_burst
from flametune.engine.experiment.compare import run_pairs
from flametune.engine.experiment.inspection import inspect_workload
from flametune.engine.experiment.rig import Rig
from flametune.engine.experiment.traffic import Traffic
from flametune.engine.measure.events import Began, Noted, Tried
from flametune.engine.settings.overrides import override
from flametune.engine.settings.presets import save_preset
from flametune.engine.settings.schema import Step
from flametune.engine.workload.laps import laps
from support import ROOT, SMALL, burst, gone, until


async def test_pairs_alternate_and_a_mixed_one_runs_again(live, events):
    await burst(live)
    on = live.rig.settings
    events.clear()
    running = asyncio.create_task(
        run_pairs(live.rig, Step("off", override(on, {"affinity": False})), Step("on", on), 3, min_ratio=9)
    )
    await until(lambda: live.rig.meter.tallies)
    live.tune(gc_freeze=False)
    found = await running
    assert [event.name[0] for event in events if isinstance(event, Began)] == list("ABABBAAB")
    assert all(pair.a.clean and pair.b.clean and pair.b.cached_tokens > pair.a.cached_tokens for pair in found.pairs)
    assert (found.emulated, found.below_min_ratio, found.pairs_passed) == (True, True, 0)


async def test_standalone_takes_turns_with_the_pool_at_the_same_kv_capacity():
    ours = api.load_preset("reuse", SMALL | {"device": "emulated", "shards": 1, "kv_gib": 8}).settings
    theirs, asleep = override(ours, {"backend": "standalone"}), []
    async with Rig([theirs, ours], turns=True) as rig:
        await rig.use(theirs)
        reference = rig.pool

        async def watch(_):
            asleep.append(
                (rig.pool is reference, (await reference.shards[0].client.ask("GET", "/is_sleeping"))["is_sleeping"])
            )

        for settings in (ours, theirs):
            await rig.use(settings)
            await watch(settings)
        found = await run_pairs(rig, Step("standalone", theirs), Step("pool", ours), 2)
        assert asleep == [(False, True), (True, False)]
        assert not [warning for warning in found.warnings if "KV" in warning]
        for pair in found.pairs:
            assert (pair.a.prompt_tokens, pair.a.output_tokens) == (pair.b.prompt_tokens, pair.b.output_tokens)
            assert pair.a.cached_tokens == pair.b.cached_tokens == 8 * 3 * 2048
            assert pair.a.tuning["order"] is pair.a.gc_max_ms is None

        processes = reference.shards[0].server.probe.processes
        landed = []
        rig.outputs = lambda _, flight: landed.append(flight.request.id)
        running = asyncio.create_task(
            run_burst(rig, override(theirs, {"arrival": "concurrency", "concurrency": 4}), "killed")
        )
        await until(lambda: landed)
        next(process for process in processes if "EngineCore" in process.name()).kill()
        summary = await running
        assert (summary.completed, len(set(landed)), summary.clean) == (32, 32, False)
        assert gone(processes)


async def test_a_knob_that_the_back_end_lacks_is_not_compared_with_itself():
    with pytest.raises(InputError, match=r"standalone has no knob max_seqs; set pool\.max_seqs_limit"):
        await api.compare("reuse", {"backend": "standalone", "max_seqs": 8}, {})


async def test_inspect_predicts_the_reuse_that_vllm_reports(live):
    summary = await burst(live, system_tokens=0, turns=2, documents=4, questions=2)
    found = await asyncio.to_thread(inspect_workload, live.rig.settings)
    assert (found.requests, found.prompt_tokens, found.reusable_tokens) == (
        16,
        summary.prompt_tokens,
        summary.cached_tokens,
    )


async def test_a_search_resumes_confirms_its_winner_and_names_what_mattered(live, events, tmp_path):
    slow = {"affinity": False, "max_seqs": 2, "documents": 4, "output_tokens": 24}
    await burst(live, **slow)
    start = live.rig.settings
    events.clear()
    first = asyncio.create_task(live.search(trials=5))
    await until(lambda: sum(isinstance(event, Tried) for event in events) == 2)
    first.cancel()
    await asyncio.wait([first])
    await live.rig.use(start)
    found = await live.search(trials=5)
    assert "Resuming the search after trial 2." in [event.text for event in events if isinstance(event, Noted)]
    assert [trial.number for trial in found.trials] == [1, 2, 3, 4, 5]
    assert found.improved and len(found.confirmation.pairs) == 3 and live.knobs == found.tuning
    assert found.mattered["max_seqs"] is None
    save_preset(live.preset, path := tmp_path / "best.toml")
    saved = api.load_preset(path)
    assert (saved.found_on, saved.settings.pool.max_seqs_limit) == ("2 × B200 (EMULATED)", 1024)
    assert saved.settings.tuning.max_seqs == found.tuning["max_seqs"] > 2


async def test_laps_of_a_workload_reuse_no_more_than_one_does(live):
    once = await burst(live, documents=2, document_tokens=500)
    load = await live.rig.workloads.get(live.rig.settings)
    await live.rig.pool.reset()
    with live.rig.meter.tally(2, live.rig.settings.slo) as tally:
        await Traffic(live.rig.pool, lambda _: None).concurrent(itertools.islice(laps(load, salted=True), 24), 1)
    assert tally.cached_tokens == 3 * load.reusable_tokens == 3 * once.cached_tokens > 0


async def test_generate_refuses_what_does_not_fit_the_context(live):
    for prompt in ([5] * 16_380, "the cat " * 8190, [{"role": "user", "content": "the cat " * 8190}]):
        with pytest.raises(InputError, match=r"max_tokens = 8 do not fit pool\.max_model_len = 16,384"):
            await live.generate(prompt, 8)


async def test_the_python_examples_of_the_docs_run(live, monkeypatch, capsys):
    """They get the shared pool in place of one of their own."""

    class Shared(Rig):
        async def __aenter__(self):
            return live.rig

        async def __aexit__(self, *_):
            pass

    async def shared_plan(settings):
        return live.rig.pool.plan

    uses = live.rig.pools.uses
    monkeypatch.setattr(api, "Rig", Shared)
    monkeypatch.setattr(live.rig.pools, "plan", shared_plan)
    examples = re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL)
    for example in examples:
        scope = {"__name__": "example"}
        exec(example, scope)
        await scope["main"]()
    live.rig.pools.uses = uses
    assert len(examples) == 2 and "'affinity': False" in capsys.readouterr().out
