"""The command line, as a user's script sees it."""

import csv
import io
import json
import shlex
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import msgspec
import pytest

from flametune.engine.errors import InputError
from flametune.engine.measure.events import Planned
from flametune.engine.measure.recording import Recorder, load_recording
from flametune.engine.settings.presets import bundled
from support import RECORDINGS, flametune, sets

NAME = "=1+1 [bold]<b>|`x`\x1b[2J"
STEP_KEYS = {
    "name",
    "tuning",
    "requests",
    "completed",
    "failed",
    "skipped",
    "seconds",
    "requests_per_s",
    "prompt_tokens",
}
STEP_KEYS |= {
    "cached_tokens",
    "output_tokens",
    "input_bytes",
    "wire_bytes",
    "gc_max_ms",
    "shard_requests",
    "ttft_ms",
    "latency_ms",
}


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    rows = [{"prompt": "secret words " * 200 + str(n), "max_tokens": 4, "id": f"r{n}"} for n in range(5)] + [
        {"prompt": "long " * 5000}
    ]
    (folder / "prompts.jsonl").write_text("\n".join(map(json.dumps, rows)))
    (folder / "mine.toml").write_text(
        '[pool]\ndevice = "emulated"\nprofile = "h100"\nshards = 1\nmax_model_len = 4096\n'
        '[workload]\nfile = "prompts.jsonl"\n'
        f"[[step]]\nname = {json.dumps(NAME)}\ntuning.token_budget = 10000\n"
        "[[step]]\ntuning.affinity = false\n"
    )
    files = ("--record", "run.jsonl", "--outputs", "outputs.jsonl", "--screenshot", "shot.svg")
    return folder, flametune("run", "mine.toml", "--json", *files, cwd=folder)


def test_run_prints_the_fixed_json_and_writes_outputs(ran):
    folder, done = ran
    result = json.loads(done.stdout)
    assert (result["format"], result["device"], result["emulated"]) == (1, "emulated", True)
    first, second = result["steps"]
    assert set(first) >= STEP_KEYS and set(first["ttft_ms"]) >= {"mean", "p50", "p99"}
    assert (first["name"], first["requests"], first["completed"], first["skipped"]) == (NAME, 6, 5, 1)
    # The limit rose above the H100's own, and the first step's knob did not carry over.
    assert [(step["tuning"]["token_budget"], step["tuning"]["affinity"]) for step in (first, second)] == [
        (10_000, True),
        (10_000, False),
    ]
    assert "SKIPPED" in done.stderr and "\x1b" not in done.stderr
    outputs = [json.loads(line) for line in (folder / "outputs.jsonl").read_text().splitlines()]
    assert sorted((line["step"], line["id"]) for line in outputs) == [
        (step, f"r{n}") for step in (NAME, "step 2") for n in range(5)
    ]


def test_replay_prints_what_the_run_did_and_holds_no_prompt(ran):
    folder, done = ran
    assert flametune("replay", folder / "run.jsonl", "--json").stdout == done.stdout
    assert "secret" not in (folder / "run.jsonl").read_text()
    assert json.loads(flametune("inspect", folder / "run.jsonl", "--json").stdout)["skipped"] == 1


def test_users_text_stays_text_in_every_format(ran):
    recording = ran[0] / "run.jsonl"
    [row, _] = csv.DictReader(io.StringIO(flametune("replay", recording, "--csv").stdout))
    assert row["name"].startswith("'=1+1 [bold]") and row["emulated"] == "True"
    assert r"\[bold\]\<b\>\|\`x\`" in flametune("replay", recording, "--markdown").stdout
    text = flametune("replay", recording).stdout
    assert "[bold]<b>" in text and "\x1b" not in text and "EMULATED" in text
    drawn = "".join(ElementTree.parse(ran[0] / "shot.svg").getroot().itertext())
    assert "[bold]<b>" in drawn and "EMULATED" in drawn and "https://" not in drawn


def test_a_png_has_its_text_without_any_system_font(tmp_path):
    from PIL import Image

    flametune("replay", RECORDINGS / "run-1.jsonl", "--screenshot", tmp_path / "shot.png", "--size", "80x24")
    badge = Image.open(tmp_path / "shot.png").convert("L").crop((50, 28, 210, 58))
    assert badge.getextrema()[0] < 40 < 150 < badge.getextrema()[1]


@pytest.mark.parametrize("name", ["run-1", "compare-1", "tune-1"])
def test_recordings_of_format_1_still_open_whole(name):
    def holds(now, then):
        if isinstance(then, dict):
            return all(holds(now[key], value) for key, value in then.items())
        return len(now) == len(then) and all(map(holds, now, then)) if isinstance(then, list) else now == then

    done = flametune("replay", RECORDINGS / f"{name}.jsonl", "--json")
    assert holds(json.loads(done.stdout), json.loads((RECORDINGS / f"{name}.json").read_text()))
    assert "cut short" not in done.stderr
    assert load_recording(RECORDINGS / f"{name}.jsonl").preset({}).settings.pool.device == "emulated"


def test_a_recording_cut_anywhere_opens_up_to_its_last_whole_event(tmp_path):
    data, path = (RECORDINGS / "run-1.jsonl").read_bytes(), tmp_path / "cut.jsonl"
    for end in range(data.index(b"\n") + 1, len(data) - 2, 397):
        path.write_bytes(data[:end])
        opened = load_recording(path)
        assert opened.cut_short and len(opened.events) == data[: end + 1].count(b"\n") - 1
    assert "cut short" in flametune("replay", path).stderr
    path.write_bytes(data.replace(b'"event":"tuned"', b'"event":"tuned', 1))
    with pytest.raises(InputError, match=r"cut\.jsonl, line \d+: the recording is damaged"):
        load_recording(path)


def test_a_full_disk_is_reported_once_and_ends_nothing():
    notes = []
    recorder = Recorder(Path("/dev/full"), "run", notes.append)
    for _ in range(3):
        recorder.write(
            msgspec.convert(
                {"device": "cpu", "emulated": False, "backend": "", "model": "", "card": "", "shards": 1}, Planned
            )
        )
    recorder.close()
    assert [note.text for note in notes] == ["/dev/full stops here: No space left on device. The run goes on."]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "reus"], "the nearest preset is reuse"),
        (["run", "reuse", "--set", "tuning.afinity=false"], "the nearest is tuning.affinity"),
        (["run", "reuse", "--set", "affinity"], "KEY=VALUE"),
        (["run", "reuse", "--set", "backend=locl"], "the nearest is local"),
        (["run", "reuse", "--record", "mine.txt"], "mine.txt already exists"),
        (["run", "reuse", "--set", "file=broken.jsonl", "--record", "mine.txt", "--force"], "broken.jsonl, line 2"),
        (["run", "reuse", "--set", "file=mine.txt", "--outputs", "mine.txt", "--force"], "is an input"),
        (["run", "reuse", "--screenshot", "a.jpg"], ".png or .svg"),
        (["tune", "reuse", "--objective", "goodput"], "[slo]"),
        (["replay", "mine.txt"], "not a flametune recording"),
        ([], "needs a terminal"),
    ],
)
def test_bad_input_gets_one_sentence_and_status_2_before_any_engine(tmp_path, arguments, message):
    (tmp_path / "mine.txt").write_text("mine")
    (tmp_path / "broken.jsonl").write_text('{"prompt": [1]}\n{"prompt": }\n')
    done = flametune(*arguments, status=2, cwd=tmp_path)
    assert message in done.stderr.splitlines()[-1] and "shard" not in done.stderr and not done.stdout
    assert (tmp_path / "mine.txt").read_text() == "mine"


def test_a_missed_gate_has_its_own_status_and_counts_the_pairs():
    small = sets(device="emulated", shards=1, documents=2, document_tokens=500)
    done = flametune("compare", "reuse", *small, "--b", "max_seqs=1", "--pairs", "2", "--min-ratio", "0.99", status=3)
    assert "The gate of 0.99 FAILED; 0 of 2 pairs reached it." in done.stdout


def test_export_quotes_for_the_shell_and_lists_what_stock_vllm_cannot_do():
    odd = "it's $(rm x); `y`"
    lines = flametune(
        "export", "reuse", *sets(device="gpu", max_seqs=2000), "--set", f"pool.vllm.served_model_name={odd}"
    ).stdout.splitlines()
    commands = [shlex.split(line) for line in lines if "vllm serve " in line]
    assert [words[1] for words in commands] == ["CUDA_VISIBLE_DEVICES=0", "CUDA_VISIBLE_DEVICES=1"]
    wanted = {
        "meta-llama/Llama-3.1-8B-Instruct",
        f"--served-model-name={odd}",
        "--max-num-active-seqs=2000",
        "--max-num-seqs=2000",
    }
    assert wanted <= set(commands[0]) and "#   order = cache" in lines
    assert not [word for word in commands[0] if "tokenizer" in word or "eager" in word]


def test_presets_are_listed():
    assert [line.split()[0] for line in flametune("presets").stdout.splitlines()] == list(bundled())


def test_help_and_the_dashboard_load_no_engine():
    check = "import sys, flametune.tui.{}; sys.exit(any(name in sys.modules for name in {}))"
    for module, heavy in (
        ("cli", ["textual", "msgspec"]),
        ("commands, flametune.tui.live", ["vllm", "torch", "numpy"]),
    ):
        assert subprocess.run([sys.executable, "-c", check.format(module, heavy)]).returncode == 0
