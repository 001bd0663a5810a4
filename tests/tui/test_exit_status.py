"""A command that lost requests or results says so with its exit status, and saves what it can."""

import asyncio
import json
import subprocess

import pytest

from flametune.engine.errors import InputError
from flametune.engine.measure.recording import load_recording
from flametune.engine.settings.presets import load_preset
from flametune.tui.session import Session
from support import FLAMETUNE, RECORDINGS, StandInServer, sets, until


@pytest.fixture
async def server(tmp_path):
    (tmp_path / "ids.jsonl").write_text('{"prompt": [1, 2, 3]}\n' * 4)
    async with StandInServer(delay=0.05) as server:
        yield server


def start(server, folder, command, *arguments, **streams):
    small = sets(backend="http", urls=server.url, file="ids.jsonl")
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | streams
    words = [FLAMETUNE, command, "reuse", *small, *arguments]
    return asyncio.create_task(asyncio.to_thread(subprocess.run, words, cwd=folder, text=True, timeout=200, **streams))


async def test_a_run_that_skipped_every_request_fails(server, tmp_path):
    done = await start(server, tmp_path, "run", "--set", "max_model_len=16")
    assert done.returncode == 1 and "4 of 4 requests were SKIPPED" in done.stdout


async def test_a_run_whose_outputs_were_lost_fails_but_prints_its_results_even_with_no_stderr(server, tmp_path):
    with open("/dev/full", "w") as full:
        done = await start(server, tmp_path, "run", "--json", "--outputs", "/dev/full", stderr=full)
    assert (done.returncode, json.loads(done.stdout)["steps"][0]["completed"]) == (1, 4)


async def test_a_search_outlives_a_full_stdout_and_a_file_that_came_late(server, tmp_path):
    with open("/dev/full", "w") as full:
        done = await start(server, tmp_path, "tune", "--trials=1", "--out=first.toml", stdout=full)
    assert done.returncode == 1 and done.stderr.endswith("to stdout: No space left on device.\n")
    assert load_preset(tmp_path / "first.toml").settings.pool.backend == "http"

    server.paths.clear()
    running = start(server, tmp_path, "tune", "--trials=1", "--out=late.toml", "--json")
    await until(lambda: server.paths)
    (tmp_path / "late.toml").write_text("theirs")
    done = await running
    assert "Resuming" in done.stderr and "late.toml already exists" in done.stderr and done.returncode
    assert len(json.loads(done.stdout)["trials"]) == 1 and (tmp_path / "late.toml").read_text() == "theirs"


async def test_a_screenshot_does_not_replace_a_file_that_came_late(tmp_path):
    def run():
        with Session("run", screenshot=tmp_path / "shot.svg", size="80x24", force=False) as session:
            session.events = load_recording(RECORDINGS / "run-1.jsonl").events
            (tmp_path / "shot.svg").write_text("theirs")

    with pytest.raises(InputError, match="already exists"):
        await asyncio.to_thread(run)
    assert (tmp_path / "shot.svg").read_text() == "theirs"
