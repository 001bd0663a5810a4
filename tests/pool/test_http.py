"""The http back end and the load generator, against stand-in servers."""

import json

import pytest

from flametune.engine import api
from flametune.engine.errors import RunError
from flametune.engine.measure.recording import Recorder
from support import StandInServer, free_port

TINY = {"backend": "http", "documents": 4, "questions": 2, "document_tokens": 100}


async def run(*servers, listener=None, **changes):
    preset = api.load_preset("reuse", TINY | {"urls": [server.url for server in servers]} | changes)
    [summary] = await api.run(preset, listener=listener)
    return summary


@pytest.mark.parametrize(("salts", "cold"), [(True, "fresh cache_salt"), (False, "fresh leading text")])
async def test_bursts_are_cold_without_resetting_a_cache_that_is_not_ours(salts, cold):
    async with StandInServer(salts=salts) as one, StandInServer(salts=salts) as two:
        summary = await run(one, two)
    assert (summary.cold, summary.cached_tokens, summary.shard_requests) == (cold, 0, [4, 4])
    assert set(one.paths) == {"/v1/models", "/v1/completions"}
    assert (summary.device, summary.gc_max_ms, summary.tuning["compression"]) == ("remote", None, None)


async def test_the_key_comes_from_the_environment_and_is_never_recorded(monkeypatch, tmp_path):
    (file := tmp_path / "prompts.jsonl").write_text('{"prompt": "fine"}\n{"prompt": "REFUSE private words"}\n')
    async with StandInServer(key="sk-private") as server:
        with pytest.raises(RunError, match=r"401.*FLAMETUNE_API_KEY"):
            await run(server)
        monkeypatch.setenv("FLAMETUNE_API_KEY", "sk-private")
        recorder = Recorder(tmp_path / "run.jsonl", "run", print)
        summary = await run(server, listener=recorder.write, file=str(file))
        recorder.close()
    assert (summary.completed, summary.failed) == (1, 1)
    recorded = (tmp_path / "run.jsonl").read_text()
    assert "requests failed" in recorded and "private" not in recorded


async def test_a_server_that_is_not_there_is_named():
    with pytest.raises(RunError, match=r"127\.0\.0\.1.*does not answer"):
        await api.run(api.load_preset("reuse", TINY | {"urls": [f"http://127.0.0.1:{free_port()}"]}))


async def test_a_slow_server_never_delays_an_arrival():
    async with StandInServer(delay=1.5) as server:
        summary = await run(server, arrival="poisson", rate=500, documents=75, cold="text")
    assert summary.completed == server.most_open == 150


async def test_fixed_concurrency_keeps_that_many_open():
    async with (
        StandInServer(delay=0.05) as server,
        api.open_pool(
            api.load_preset("reuse", TINY | {"urls": [server.url], "arrival": "concurrency", "concurrency": 3})
        ) as pool,
    ):
        await pool.burst()
        server.most_open = 0
        assert (await pool.burst()).completed == 8
    assert server.most_open == 3


async def test_a_turn_is_sent_after_the_one_before_has_ended(tmp_path):
    turns = [{"from": role, "value": f"{role} {n}"} for n in range(3) for role in ("human", "gpt")]
    (file := tmp_path / "chat.json").write_text(json.dumps([{"conversations": turns}]))
    async with StandInServer(delay=0.1) as server:
        await run(server, file=str(file), cold="salt")
    times, bodies = zip(*server.requests[-3:], strict=True)
    assert [len(body["messages"]) for body in bodies] == [1, 3, 5]
    assert times[1] - times[0] >= 0.099 <= times[2] - times[1]
