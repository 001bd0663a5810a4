"""What a comparison concludes, on queues whose behaviour is known."""

import itertools

import pytest

from flametune.engine import api
from flametune.engine.experiment.compare import run_pairs
from flametune.engine.measure.events import Began
from flametune.engine.settings.overrides import override
from flametune.engine.settings.schema import Step
from flametune.tui import report
from queueing import QueuePool, on, prompts
from support import StandInServer


def compare(pool, settings, b, **options):
    arms = Step("a", settings), Step("b", override(settings, b))
    return on(pool, lambda rig: run_pairs(rig, *arms, 3, min_ratio=0.95, **options))


def faster_without_affinity(**options):
    return QueuePool(lambda knobs: 0.02 if knobs["affinity"] else 0.01, **options)


@pytest.mark.parametrize(("made", "fair"), [(10, False), (97, False), (99, True)])
def test_an_arm_that_makes_fewer_tokens_gets_no_verdict_and_fails_the_gate(tmp_path, made, fair):
    pool = faster_without_affinity(outputs=lambda knobs, asked: asked if knobs["affinity"] else made)
    found = compare(pool, prompts(tmp_path, 48, output_tokens=100), {"affinity": False})
    assert found.ratio > 1.5
    assert {found.verdict, found.figures["latency_mean_ms"].verdict} == {"b" if fair else "unclear"}
    assert (found.below_min_ratio, found.pairs_passed) == ((False, 3) if fair else (True, 0))
    assert ("different work" in report.verdict(found)) != fair


def test_an_arm_that_runs_fewer_requests_gets_no_verdict(tmp_path):
    found = compare(faster_without_affinity(), prompts(tmp_path, 48), {"affinity": False, "limit": 16})
    assert (found.verdict, found.below_min_ratio) == ("unclear", True)
    assert found.unequal_work == "A completed 48 requests and B 16"


def test_under_paced_arrivals_the_latency_decides(tmp_path):
    pool = QueuePool(lambda knobs: 0.002 if knobs["affinity"] else 0.018)
    settings = prompts(tmp_path, 48, output_tokens=1, arrival="poisson", rate=2)
    found = compare(pool, settings, {"affinity": False})
    assert (found.objective, found.verdict, found.below_min_ratio) == ("latency_mean", "a", True)
    assert found.interval[0] < found.ratio < found.interval[1] < 0.2
    asked = compare(pool, settings, {"affinity": False}, objective="throughput")
    assert not asked.below_min_ratio and "only their rate" in asked.warnings[0]


def test_an_arm_wins_the_gate_against_a_goodput_of_zero(tmp_path):
    settings = prompts(tmp_path, 48, ttft_ms=15)
    found = compare(faster_without_affinity(), settings, {"affinity": False}, objective="goodput")
    assert (found.ratio, found.verdict, found.below_min_ratio) == (None, "b", False)


@pytest.mark.parametrize(("other", "warned"), [(99_000, False), (97_000, True)])
def test_kv_capacities_may_differ_a_little(tmp_path, other, warned):
    pool, sizes = faster_without_affinity(), itertools.cycle([100_000, other])
    pool.kv_tokens = lambda: next(sizes)
    assert any("KV" in warning for warning in compare(pool, prompts(tmp_path, 8), {}).warnings) == warned


def test_a_lopsided_burst_is_named_in_a_comparison(tmp_path):
    found = compare(faster_without_affinity(shards=2), prompts(tmp_path, 64), {})
    assert found.warnings == [f"Both arms: {found.pairs[0].a.warnings[0]}"] and "shard 1 got 0" in found.warnings[0]


async def test_generated_traffic_is_equal_within_a_pair_and_differs_between_pairs():
    sent, events = [], []
    async with StandInServer() as server:
        small = {"documents": 1, "questions": 1, "document_tokens": 50}
        await api.compare(
            api.load_preset("reuse", small | {"backend": "http", "urls": [server.url]}),
            a={},
            b={"pool.vllm.additional_config": {"password": "hunter2"}},
            pairs=2,
            listener=events.append,
            outputs=lambda _, flight: sent.append(flight.request.prompt),
        )
    assert sent[0] == sent[1] != sent[2] == sent[3]
    names = {event.name for event in events if isinstance(event, Began)}
    assert names == {"A: reuse", "B: vllm.additional_config={'password': '<hidden>'}"}
