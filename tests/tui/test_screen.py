"""What the dashboard draws from an event stream."""

import re

import msgspec
import pytest

from flametune.engine.measure.board import Board
from flametune.engine.measure.events import Concluded, Measured, Planned, Reading, Staged, State, Tick, Tried
from flametune.engine.measure.panels import PAUSE
from flametune.engine.measure.recording import load_recording
from flametune.engine.measure.results import Capacity, Trial
from flametune.engine.settings.knobs import KNOBS
from flametune.tui.replay import Replay
from support import RECORDINGS

RUN = load_recording(RECORDINGS / "run-1.jsonl").events


async def screen_of(events, size, *keys):
    app = Replay(events)
    async with app.run_test(size=size) as pilot:
        await pilot.press("space", "end", *keys)
        await pilot.pause()
        app.redraw()
        await pilot.pause()
        return "\n".join(strip.text for strip in app.screen._compositor.render_strips())


@pytest.mark.parametrize("size", [(80, 24), (100, 30), (160, 48), (250, 70)])
async def test_everything_shows_at_every_size(size):
    screen = await screen_of(RUN, size)
    wanted = (
        "EMULATED",
        "Throughput",
        "KV reuse",
        "Input size",
        "GC pause",
        "ceiling",
        "host mem",
        "TTFT p50",
        "round",
        "q quit",
    )
    assert [word for word in wanted if word not in screen] == []
    at_last_knob = await screen_of(RUN, size, "up")
    assert [knob.label for knob in KNOBS.values() if knob.label not in screen + at_last_knob] == []
    # At the smallest size the plot covers a toggle's line, and leaves only its key.
    assert len(re.findall("│ 1[ ⠀-⣿]", screen)) == 4 if size == (80, 24) else "┊" in screen


@pytest.mark.parametrize("size", [(80, 24), (160, 48)])
async def test_64_shards_stay_readable(size):
    pool = Planned("gpu", False, "ray", "m", "H100", 64, t=900)
    tick = Tick(0.5, shards=[Reading(queue=1, running=2, occupancy=0.5, kv=0.99, gpu=0.5, power_w=10)] * 64, t=901)
    screen = await screen_of([*RUN, pool, tick, Staged("gone", 9, State.DOWN, t=902)], size)
    assert "█" * 9 + "×" + "█" * 54 in screen and "63/64 up" in screen and "TTFT p50" in screen


async def test_seeking_back_gives_the_same_screen_as_playing_on():
    assert await screen_of(RUN, (160, 48), "home", "end") == await screen_of(RUN, (160, 48))


@pytest.mark.parametrize(("name", "wanted"), [("compare-1", "Verdict: B is faster"), ("tune-1", "◉ Trial")])
async def test_a_recorded_experiment_shows_in_replay(name, wanted):
    for size in ((80, 24), (160, 48)):
        assert wanted in await screen_of(load_recording(RECORDINGS / f"{name}.jsonl").events, size)


def test_a_mixed_burst_is_neither_the_baseline_nor_the_headline():
    summary, board = next(event.summary for event in RUN if isinstance(event, Measured)), Board()
    for mixed in (True, False, True):
        board.fold(Measured(msgspec.structs.replace(summary, mixed=mixed)))
    assert board.latest is board.baseline(board.rows[1]) is board.rows[1]
    assert board.baseline(board.rows[2]) is None


def test_a_change_from_a_baseline_of_zero_is_a_difference():
    summary, board = next(event.summary for event in RUN if isinstance(event, Measured)), Board()
    for pause in (0, 4.5):
        board.fold(Measured(msgspec.structs.replace(summary, gc_max_ms=pause)))
    assert PAUSE.change(board, board.latest) == (4.5, "+4.50 ms")


async def test_the_best_trial_for_a_time_is_the_shortest():
    trials = [
        Trial(number, {}, score=ms, requests_per_s=5, latency_ms=ms) for number, ms in ((1, 90), (2, 20), (3, 50))
    ]
    screen = await screen_of([*RUN, *(Tried(trial, "ttft_p95", t=900) for trial in trials)], (80, 24))
    assert "◉ Trial 2:" in screen and "ttft_p95 20.0 ms" in screen


@pytest.mark.parametrize("size", [(80, 24), (160, 48)])
async def test_the_screen_shows_a_capacity(size):
    tried = [(50, 1.0), (62.5, 0.99), (55.9, 0.6), (48.7, 0.98)]
    found = Capacity(
        device="cpu", emulated=False, requests_per_s=48.7, share=0.95, tried=tried, growing=[62.5], warnings=[]
    )
    screen = await screen_of([*RUN, Concluded(capacity=found, t=900)], size)
    assert "sustains 48.7 req/s" in screen and re.search(r"62\.5 +99\.0% +queue grew", screen)


async def test_on_a_small_screen_the_three_times_stand_together():
    screen = await screen_of(load_recording(RECORDINGS / "compare-1.jsonl").events, (80, 24))
    assert screen.count("first token,") == screen.count("per token,") == screen.count("latency,") > 0
