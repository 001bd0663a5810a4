"""Keeps a search's trials on disk, so that it can resume."""

import contextlib
import hashlib
from collections.abc import Sequence
from pathlib import Path

import msgspec

from flametune.engine.errors import RunError, first_line
from flametune.engine.files import create, state_folder
from flametune.engine.measure.events import Listener, Noted, Planned
from flametune.engine.measure.results import Trial
from flametune.engine.settings.knobs import KNOBS
from flametune.engine.settings.schema import Settings


class Checkpoint:
    """A search resumes only with the same settings, hardware and workload. A disk that fails does not stop it."""

    def __init__(self, settings: Settings, objective: str, pool: Planned, tell: Listener) -> None:
        # The KV capacity is left out, because vLLM measures it anew at each start.
        hardware = (pool.device, pool.model, pool.card, pool.shards, pool.cards, pool.limits)
        written = settings.workload.file and Path(settings.workload.file).stat().st_mtime
        identity = msgspec.json.encode((settings, objective, hardware, written, list(KNOBS)), order="sorted")
        self._name = f"{hashlib.sha256(identity).hexdigest()[:16]}.jsonl"
        self._tell = tell
        self._has_warned = False

    def load(self) -> list[Trial]:
        """The trials up to the first that is damaged."""
        trials = []
        with contextlib.suppress(OSError, ValueError, msgspec.DecodeError):
            for line in self._path().read_bytes().splitlines():
                trials.append(msgspec.json.decode(line, type=Trial))
        return trials

    def save(self, trials: Sequence[Trial]) -> None:
        try:
            with create(self._path(), replace=True) as file:
                file.write(msgspec.json.Encoder().encode_lines(trials))
        except (OSError, RunError) as error:
            if not self._has_warned:
                text = "The search goes on, but cannot save its progress."
                self._tell(Noted(text, problem=True, detail=f"{first_line(error)}."))
            self._has_warned = True

    def remove(self) -> None:
        with contextlib.suppress(OSError):
            self._path().unlink()

    def _path(self) -> Path:
        return state_folder("searches") / self._name
