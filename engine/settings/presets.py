"""Reads and writes preset files."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec
import tomli_w

from flametune import presets
from flametune.engine.errors import InputError, nearest
from flametune.engine.files import create, read_text
from flametune.engine.settings.overrides import flatten, override
from flametune.engine.settings.schema import FORMAT, Preset, Settings, Step

MAX_BYTES = 2**20


def bundled() -> dict[str, Path]:
    return {path.stem: path for path in sorted(Path(presets.__file__).parent.glob("*.toml"))}


def load_preset(source: str | Path, overrides: Mapping[str, Any] | None = None) -> Preset:
    """Load a bundled preset by name, or a TOML file."""
    path = bundled().get(str(source), Path(source))
    if not path.exists():
        guess = nearest(path.stem, bundled())
        raise InputError(f"{source} is neither a file nor a bundled preset; the nearest preset is {guess}.")
    try:
        table = tomllib.loads(read_text(path, MAX_BYTES))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{source} is not valid TOML: {error}.") from None
    if not table:
        raise InputError(f"{source} is empty; a preset of all defaults still needs the line format = {FORMAT}.")
    return from_table(table, path.stem, str(source), path.parent, overrides or {})


def from_table(table: Mapping[str, Any], name: str, where: str, folder: Path, overrides: Mapping[str, Any]) -> Preset:
    table = dict(table)
    if (version := table.pop("format", FORMAT)) != FORMAT:
        raise InputError(f"{where}: format = {version!r} is not one that this release reads; it reads {FORMAT}.")
    notes = {key: str(table.pop(key, "")) for key in ("description", "found_on")}
    listed = table.pop("step", [])
    if not isinstance(listed, list) or not all(isinstance(step, dict) for step in listed):
        raise InputError(f"{where}: write each step under its own [[step]] line, with double brackets.")
    # A saved preset spells out every knob, so its [tuning] comes first, where it cannot ask for the scheduler.
    settings = override(Settings(), flatten({"tuning": table.pop("tuning", {})}), where)
    settings = override(override(settings, flatten(table), where, folder), overrides)
    steps = []
    for number, step in enumerate(map(flatten, listed), 1):
        label = str(step.pop("name", f"step {number}"))
        steps.append(Step(label, override(settings, step, f"{where}, step {number}", folder)))
    return Preset(name=name, settings=settings, steps=tuple(steps), **notes)


def to_table(preset: Preset) -> dict[str, Any]:
    """The whole preset with its defaults spelled out, so that it outlives a change of defaults."""
    base = _sections(preset.settings)
    steps = []
    for step in preset.steps:
        differs = {
            section: {key: value for key, value in values.items() if base[section].get(key) != value}
            for section, values in _sections(step.settings).items()
        }
        steps.append({"name": step.name, **{section: values for section, values in differs.items() if values}})
    table = {"format": FORMAT, "description": preset.description, "found_on": preset.found_on, **base, "step": steps}
    return {key: value for key, value in table.items() if value}


def with_tuning(preset: Preset, settings: Settings, limits: Mapping[str, int], hardware: str) -> Preset:
    """A preset of the settings in force, with the limits and the hardware that they were found on."""
    pinned = override(settings, {f"pool.{name}": limit for name, limit in limits.items()})
    return Preset(name=preset.name, description=f"Tuned from {preset.name}.", found_on=hardware, settings=pinned)


def save_preset(preset: Preset, path: Path, *, replace: bool = False) -> None:
    with create(path, replace=replace) as file:
        file.write(tomli_w.dumps(to_table(preset)).encode())


def _sections(settings: Settings) -> dict[str, dict[str, Any]]:
    return {
        section: {key: value for key, value in values.items() if value not in (None, (), {})}
        for section, values in msgspec.to_builtins(settings).items()
    }
