"""The settings that say how to read a file."""

import msgspec
import pytest

from flametune.engine.errors import InputError
from flametune.engine.settings.overrides import parse_pairs
from flametune.engine.settings.presets import load_preset, save_preset
from flametune.engine.settings.schema import FieldPaths, Settings

PAIRS = ['fields={ messages = "request.messages" }', "workload.fields.max_tokens=usage.out", "fields.id=0"]


def test_fields_survive_set_saving_and_json(tmp_path):
    preset = load_preset("reuse", parse_pairs([*PAIRS, "time_unit=s", "ignore_fields=image,echo"]))
    load = preset.settings.workload
    assert load.fields == FieldPaths(messages="request.messages", max_tokens="usage.out", id="0")
    assert (load.time_unit, load.ignore_fields) == ("s", ("image", "echo"))
    save_preset(preset, tmp_path / "saved.toml")
    assert {load_preset(tmp_path / "saved.toml").settings.workload} == {load}
    assert msgspec.json.decode(msgspec.json.encode(preset.settings), type=Settings) == preset.settings


@pytest.mark.parametrize(
    ("pair", "cause"), [("fields.mesages=a", "the nearest is messages"), ("fields=a", "must be a table of paths")]
)
def test_a_wrong_mapping_is_named(pair, cause):
    with pytest.raises(InputError, match=cause):
        load_preset("reuse", parse_pairs([pair]))
