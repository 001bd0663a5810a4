"""What recordings hold, and that those of earlier versions open whole."""

import json

import pytest
from msgspec import structs

from flametune.engine.errors import InputError
from flametune.engine.files import create
from flametune.engine.measure.events import Compared, Loaded, Planned, Staged, State
from flametune.engine.measure.recording import Journal, Recorder, load_recording
from flametune.engine.settings.overrides import override
from flametune.engine.settings.presets import load_preset, to_table
from flametune.engine.settings.schema import Step
from support import RECORDINGS

POOL = Planned("cpu", False, "local", "model", "CPU", 1)


def test_stages_that_were_recorded_as_words_alone_get_their_states(tmp_path):
    header = (RECORDINGS / "run-1.jsonl").read_text().splitlines()[0]
    stages = ["loading the model", "ready", "down", "paused", "serving on http://127.0.0.1:8000/v1"]
    lines = [json.dumps({"event": "staged", "stage": stage, "shard": None, "t": 0}) for stage in stages]
    (path := tmp_path / "old.jsonl").write_text("\n".join([header, *lines]))
    states = [State.PREPARING, State.READY, State.DOWN, State.PAUSED, State.SERVING]
    assert load_recording(path).events == [Staged(stage, state=s) for stage, s in zip(stages, states, strict=True)]


def test_figures_that_an_earlier_version_lacked_are_worked_out_or_none():
    events = load_recording(RECORDINGS / "compare-1.jsonl").events
    comparison = [event.comparison for event in events if isinstance(event, Compared)][-1]
    burst = comparison.pairs[0].a
    assert (comparison.objective, burst.ttft_ms.p95) == ("throughput", None) and burst.ttft_ms.p99 > 0
    assert burst.output_tokens_per_s == pytest.approx(burst.output_tokens / burst.seconds)


def recorded(path, **changes):
    preset = load_preset("study", changes)
    steps = (Step("own", override(preset.settings, {"pool.vllm.x": {"api_key": "hunter2"}})),)
    recorder = Recorder(path, "run", print)
    recorder.write(Loaded("mine", to_table(structs.replace(preset, steps=steps))))
    recorder.write(POOL)
    recorder.close()
    return path.read_text()


@pytest.mark.parametrize(
    "changes",
    [
        {"address": "ray://me:hunter2@head:10001"},
        {"address": "me:hunter2@head:10001"},
        {"address": "ray://head:10001?token=hunter2"},
        {"pool.vllm.otlp_traces_endpoint": "https://hunter2@traces.example/v1"},
        {"pool.vllm.kv_transfer_config": {"extra": {"urls": ["redis://:a@b/hunter2@cache.example"]}}},
        {"pool.vllm.model_loader_extra_config": {"s3": {"AWS_SECRET_ACCESS_KEY": "hunter2"}}},
        {"pool.vllm.model_loader_extra_config": '{"accessToken": "hunter2"}'},
        {"pool.vllm.additional_config": {"headers": {"X-Mine": "hunter2"}}},
        {"pool.vllm.additional_config": {"arguments": ["--api-key", "hunter2"]}},
        {"pool.vllm.additional_config": {"store": "host=db;password=hunter2"}},
        {"pool.vllm.additional_config.token": "hunter2"},
    ],
)
def test_no_secret_reaches_a_recording(tmp_path, changes):
    text = recorded(tmp_path / "run.jsonl", **changes)
    assert "hunter2" not in text and "<hidden>" in text


def test_what_is_no_secret_is_recorded_as_it_is(tmp_path):
    vllm = {
        "speculative_config": {"method": "ngram", "num_speculative_tokens": 3, "model": "s3://bucket/draft"},
        "hf_overrides": {"eos_token_id": [1, 2], "num_key_value_heads": 8},
        "tokenizer_mode": "hf",
        "compilation_config": '{"pass_config":{"fuse_norm_quant":true}}',
    }
    recorded(path := tmp_path / "run.jsonl", vllm=vllm, address="ray://head:10001")
    pool = load_recording(path).preset({}).settings.pool
    assert (pool.vllm, pool.address) == (vllm, "ray://head:10001")


def test_of_two_runs_with_one_file_the_second_is_refused_at_once(tmp_path):
    first = Journal(path := tmp_path / "outputs.jsonl", print)
    with pytest.raises(InputError, match="already exists"):
        Journal(path, print)
    first.close()
    assert not path.exists()


def test_a_file_that_appears_while_another_is_written_is_kept(tmp_path):
    with pytest.raises(InputError, match="already exists"), create(path := tmp_path / "best.toml") as file:
        file.write(b"ours")
        path.write_text("theirs")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["theirs"]
