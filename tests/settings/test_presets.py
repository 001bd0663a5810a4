import itertools

import pytest

from flametune.engine.errors import InputError
from flametune.engine.settings.knobs import KNOBS, Tuning
from flametune.engine.settings.overrides import override, parse_pairs
from flametune.engine.settings.presets import bundled, load_preset, save_preset
from flametune.engine.settings.schema import Settings
from support import RECORDINGS

LIMITS = {"token_budget_limit": 3000, "max_seqs_limit": 8}


@pytest.mark.parametrize("name", bundled())
def test_a_saved_preset_opens_as_it_was(name, tmp_path):
    save_preset(load_preset(name), tmp_path / f"{name}.toml")
    assert load_preset(tmp_path / f"{name}.toml") == load_preset(name)


def test_a_preset_of_format_1_still_opens():
    preset = load_preset(RECORDINGS / "preset-1.toml")
    assert (preset.settings.tuning.token_budget, preset.settings.pool.kv_gib) == (8192, 24)
    assert preset.settings.pool.vllm == {"kv_cache_dtype": "fp8"}
    assert [(step.name, step.settings.tuning.affinity) for step in preset.steps] == [
        ("no affinity", False),
        ("on", True),
    ]


def test_the_study_turns_on_one_knob_a_step():
    tunings = [step.settings.tuning for step in load_preset("study").steps]
    changed = [[name for name in KNOBS if getattr(a, name) != getattr(b, name)] for a, b in itertools.pairwise(tunings)]
    assert changed == [["affinity"], ["async_admission"], ["batch_limit"], ["compression"], ["gc_freeze"]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[tuning]\nafinity = true", "unknown key tuning.afinity; the nearest is tuning.affinity"),
        ("[pool]\naffinity = true", "the nearest is tuning.affinity"),
        ("[tunning]\norder = 'cache'", "the nearest is tuning.order"),
        ("[tuning]\ncompression = 'zlb'", "the nearest is zlib"),
        ("[tuning]\nbatch_limit = 0", "tuning.batch_limit = 0 must be a whole number from 1 to 4096"),
        ("[tuning]\naffinity = 'yes'", "must be true or false"),
        ("[workload]\nrate = nan", "workload.rate = nan must be a number"),
        ("[[step]]\n[[step]]\ntuning.max_seqs = -1", "step 2: tuning.max_seqs"),
        ("[step]\nname = 'x'", "double brackets"),
        ("[pool]\nmax_seqs_limit = 4\n[tuning]\nmax_seqs = 8", "above pool.max_seqs_limit"),
        ("[pool.vllm]\nhf-token = 'secret'", "HF_TOKEN"),
        ("[pool]\nurls = ['http://me:secret@127.0.0.1']", "no password"),
        ("", "is empty"),
        ("format = 2", "format = 2"),
        ("[pool", "line 1|end of document"),
    ],
)
def test_a_mistake_is_named_with_its_file(tmp_path, text, message):
    (path := tmp_path / "mine.toml").write_text(text)
    with pytest.raises(InputError, match=message) as caught:
        load_preset(path)
    assert "mine.toml" in str(caught.value)
    assert "secret" not in str(caught.value)


def test_a_file_saved_on_windows_reads_alike_and_finds_its_workload(tmp_path):
    (path := tmp_path / "p.toml").write_bytes(b'\xef\xbb\xbf[workload]\r\nfile = "x.jsonl"\r\n')
    assert load_preset(path).settings.workload.file == str(tmp_path / "x.jsonl")


def test_typed_values_take_their_key_s_type():
    typed = [
        "affinity=off",
        "pool.model=123",
        "compression=none",
        "urls=http://a,http://b",
        "pool.vllm.seed=3",
        "max_seqs=",
    ]
    found = override(Settings(), parse_pairs(typed))
    assert (found.tuning.affinity, found.tuning.compression, found.tuning.max_seqs) == (False, "none", None)
    assert (found.pool.model, found.pool.urls, found.pool.vllm) == ("123", ("http://a", "http://b"), {"seed": 3})


def test_saving_never_replaces_a_file_unasked(tmp_path):
    (path := tmp_path / "mine.toml").write_text("mine")
    with pytest.raises(InputError, match="already exists"):
        save_preset(load_preset("reuse"), path)
    assert path.read_text() == "mine"


@pytest.mark.parametrize("knob", KNOBS.values(), ids=KNOBS)
def test_every_stop_is_valid_and_toggling_comes_back(knob):
    start = value = LIMITS.get(knob.limit) or getattr(Tuning(), knob.name)
    for stop in knob.reach(LIMITS):
        override(Settings(), {knob.name: stop})
    seen = [value := knob.toggled(value, LIMITS) for _ in range(3)]
    assert seen[0] != start and start in seen
