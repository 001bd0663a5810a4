"""Servers that differ from vLLM, or fail, and the pool's one way of trying again."""

import asyncio
import itertools
import json
import time

import pytest
from aiohttp import web

from flametune.engine import api
from flametune.engine.errors import InputError
from flametune.engine.measure.events import Noted, Planned
from flametune.engine.model.shape import SMALL_MODEL
from flametune.engine.pool import supervisor
from flametune.engine.pool.openai import Completion
from flametune.engine.pool.server import ServerShard
from flametune.engine.settings.presets import load_preset, save_preset
from support import StandInServer, stream_of, until

TINY = {"backend": "http", "documents": 4, "questions": 2, "document_tokens": 100}
USAGE = {"choices": [], "usage": {"prompt_tokens": 9, "completion_tokens": 2}}


def preset(*servers, **changes):
    return api.load_preset("reuse", TINY | {"urls": [server.url for server in servers]} | changes)


async def run(*servers, listener=None, **changes):
    [summary] = await api.run(preset(*servers, **changes), listener=listener)
    return summary


def is_probe(body):
    return "salt salt" in json.dumps(body)


@pytest.mark.parametrize(
    ("delta", "has_token"),
    [
        ({"role": "assistant", "content": ""}, False),
        ({"role": "assistant", "content": None, "reasoning_content": None}, False),
        ({"role": None, "content": None, "reasoning_content": "hmm"}, True),
        ({"role": "assistant", "reasoning": "hmm"}, True),
        ({"role": "assistant", "tool_calls": [{"index": 0}]}, True),
    ],
)
def test_a_thought_or_a_tool_call_is_a_first_token_and_a_role_is_not(delta, has_token):
    completion = Completion()
    completion.add({"choices": [{"delta": delta}]})
    assert completion.has_token == has_token


async def test_an_aborted_stream_is_a_failure():
    async def abort(request, body):
        return None if is_probe(body) else stream_of({"choices": [{"text": "h", "finish_reason": "abort"}]}, USAGE)

    async with StandInServer(answer=abort) as server:
        summary = await run(server)
    assert (summary.completed, summary.failed) == (0, 8)


async def test_a_server_that_reports_only_hits_keeps_its_reuse_figure():
    seen = set()

    async def only_hits(request, body):
        key = (body.get("cache_salt"), body["prompt"][:200])
        usage = USAGE["usage"] | {"prompt_tokens_details": {"cached_tokens": 8} if key in seen else None}
        seen.add(key)
        return stream_of({"choices": [{"text": "hi", "finish_reason": "length"}], "usage": usage})

    async with StandInServer(answer=only_hits) as server:
        assert (await run(server)).cached_tokens == 4 * 8


async def test_another_model_than_the_one_asked_for_is_named():
    events = []
    async with StandInServer(models=["some/other"]) as server:
        summary = await run(server, model=SMALL_MODEL, listener=events.append)
    assert "some/other" in summary.warnings[0]
    assert any("some/other" in event.text for event in events if isinstance(event, Noted) and event.problem)
    assert {event.model for event in events if isinstance(event, Planned)} == {"some/other"}


@pytest.mark.parametrize("models", [("house-chat", "house-code"), ()])
async def test_an_alias_needs_only_a_tokenizer_whether_or_not_it_is_listed(models):
    async with StandInServer(models=models) as server:
        assert (await run(server, model="house-chat", tokenizer=SMALL_MODEL)).completed == 8
        with pytest.raises(InputError, match=r"pool\.model"):
            await run(server)
    assert {body["model"] for _, body in server.requests} == {"house-chat"}


async def test_a_server_that_takes_only_chats_gets_text_as_a_message():
    async def only_chats(request, body):
        return None if "chat" in request.path else web.Response(status=404)

    async with StandInServer(answer=only_chats) as server:
        assert (await run(server)).completed == 8


async def test_the_server_s_own_context_decides_what_is_skipped():
    async with StandInServer() as server:
        summary = await run(server, document_tokens=3000, document_tokens_max=6000, documents=8, questions=1)
    assert summary.skipped and summary.completed


async def test_a_reset_clears_offloaded_kv_too():
    async with StandInServer() as server:
        assert (await run(server, cold="reset")).cold == "cache reset"


@pytest.mark.parametrize(("status", "refusals", "completed"), [(429, 5, 1), (500, 2, 1), (500, 4, 0), (400, 1, 0)])
async def test_a_request_is_tried_again_after_a_growing_wait(status, refusals, completed, monkeypatch):
    monkeypatch.setattr("flametune.engine.pool.pool.FIRST_RETRY_S", 0.02)
    times, armed = [], False

    async def refuse(request, body):
        if armed and not is_probe(body):
            times.append(time.monotonic())
            return web.Response(status=status) if len(times) <= refusals else None
        return None

    async with StandInServer(answer=refuse) as server, api.open_pool(preset(server, documents=1, questions=1)) as pool:
        await pool.burst()
        armed = True
        summary = await pool.burst()
    assert (summary.completed, len(times), summary.clean) == (completed, refusals + completed, False)
    assert all(after - before >= 0.018 * 2**n for n, (before, after) in enumerate(itertools.pairwise(times)))


async def test_a_server_that_goes_down_loses_no_request_and_is_taken_back(monkeypatch):
    monkeypatch.setattr(supervisor, "FAILED_STARTS", 50)
    async with StandInServer(delay=0.02) as staying:
        leaving = await StandInServer(delay=0.02).__aenter__()
        async with api.open_pool(preset(staying, leaving, documents=100, arrival="concurrency")) as pool:
            running = asyncio.create_task(pool.burst())
            await until(lambda: len(leaving.requests) > 30)
            await leaving.__aexit__()
            summary = await running
            assert (summary.completed, summary.failed) == (200, 0) and summary.faults
            async with StandInServer(port=leaving.port):
                again = await pool.burst()
    assert again.clean and min(again.shard_requests) > 0


async def test_a_request_that_keeps_killing_servers_fails_alone(monkeypatch):
    monkeypatch.setattr(supervisor, "FIRST_BACK_OFF_S", 0.001)

    async def deadly(request, body):
        if body["max_tokens"] == 666:
            pool.rig.pool.shards[0]._failure.set_result(RuntimeError("it died"))
            await asyncio.sleep(1)

    async with StandInServer(delay=0.05, answer=deadly) as server, api.open_pool(preset(server, order="cache")) as pool:
        asked = [pool.generate(f"text {number}", 666 if number == 5 else 2) for number in range(12)]
        results = await asyncio.gather(*asked, return_exceptions=True)
    assert "Engines kept dying" in str(results.pop(5))
    assert [outcome.output_tokens for outcome in results] == [2] * 11


async def test_a_pool_closes_even_if_a_shard_fails_in_that_moment(monkeypatch):
    async def fail_when_cancelled(shard):
        try:
            await asyncio.Future()
        except asyncio.CancelledError:
            raise RuntimeError("it died") from None

    monkeypatch.setattr(ServerShard, "run", fail_when_cancelled)
    async with asyncio.timeout(60), StandInServer() as server:
        async with api.open_pool(preset(server)) as pool:
            running = pool.rig.pool
        assert not running.shards and server.paths.count("/v1/completions") == 3


async def test_the_scheduler_runs_over_servers_only_when_asked(tmp_path):
    work = {"documents": 24, "document_tokens": 100, "document_tokens_max": 3000, "token_budget_limit": 512}
    async with StandInServer(delay=0.01) as server:
        save_preset(preset(server, **work), saved := tmp_path / "saved.toml")
        [plain] = await api.run(load_preset(saved))
        assert plain.tuning["order"] is None and "/metrics" not in server.paths
        events, server.most_open = [], 0
        [ordered] = await api.run(load_preset(saved, {"order": "cache"}), listener=events.append)
    assert (ordered.tuning["order"], ordered.tuning["compression"], ordered.completed) == ("cache", None, 48)
    assert [event.kv_tokens for event in events if isinstance(event, Planned)][-1] == 6400
    lengths = [len(body["prompt"]) for _, body in server.requests[-48:]]
    assert sum(lengths[:24]) < sum(lengths[24:]) / 2 and server.most_open < 48


async def test_the_reference_never_uses_the_scheduler():
    with pytest.raises(InputError, match="standalone never uses flametune's scheduler"):
        await api.run(api.load_preset("reuse", {"backend": "standalone", "scheduler": True}))


async def test_on_cards_each_workload_is_first_run_as_a_discarded_burst_of_its_own_shapes():
    async with StandInServer() as server, api.open_pool(preset(server, device="gpu", documents=20)) as pool:
        hang_s = set()

        async def note_patience(request, body):
            hang_s.add(pool.rig.pool.hang_s)

        server.answer = note_patience
        server.requests.clear()
        assert (await pool.burst()).completed == 40
        assert [body["max_tokens"] for _, body in server.requests] == [48] * 80
        assert hang_s == {3600, 60}
        await pool.burst()
        assert len(server.requests) == 120
