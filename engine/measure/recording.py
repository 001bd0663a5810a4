"""Recordings: a header line, then the event stream, one JSON object a line."""

import contextlib
import importlib.metadata
import io
import os
import platform
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import msgspec

from flametune.engine.errors import InputError
from flametune.engine.files import check_writable, claim, reading
from flametune.engine.measure.events import AnyEvent, Loaded, Noted, Planned, Staged, Stopped
from flametune.engine.measure.redact import hide_in_preset, hide_in_text
from flametune.engine.measure.upgrade import upgrade
from flametune.engine.settings.presets import from_table
from flametune.engine.settings.schema import Preset

FORMAT = 1
MAGIC = b'"flametune_recording"'
MAX_BYTES = 2 * 2**30
MAX_LINE = 64 * 2**20
END = b'{"event":"end"}\n'


class Header(msgspec.Struct):
    flametune_recording: int
    command: str = "run"
    created: str = ""
    versions: dict[str, str] = {}
    host: dict[str, str | int | None] = {}


class Journal:
    """A file that is appended to line by line. A write that fails is reported once, and ends nothing else."""

    def __init__(self, path: Path, report: Callable[[Noted], None], *, replace: bool = False) -> None:
        check_writable(path, replace=replace)
        self._path, self._report = path, report
        self._file: io.FileIO | None = None
        self._closed = False
        # The name is taken at once, so that a second run is refused while this one starts its engines.
        self._claimed = not (path.exists() and (replace or not path.is_file()))
        if self._claimed:
            claim(path)

    def append(self, line: bytes) -> None:
        """The file is opened only now, so a run that never starts leaves an earlier one's file alone."""
        try:
            while line and not self._closed:
                self._file = self._file or io.FileIO(self._path, "w")
                line = line[self._file.write(line) :]
        except OSError as error:
            Journal.close(self)
            text = f"{self._path} stops here: {error.strerror}. The run goes on."
            self._report(Noted(text, problem=True, lost_file=str(self._path)))

    def close(self) -> None:
        self._closed = True
        if self._file:
            self._file.close()
        self.release_if_unused()

    def release_if_unused(self) -> None:
        """Leave no empty file behind."""
        if self._claimed and not self._file:
            self._claimed = False
            with contextlib.suppress(OSError):
                self._path.resolve().unlink()


class Recorder(Journal):
    def __init__(self, path: Path, command: str, report: Callable[[Noted], None], *, replace: bool = False) -> None:
        super().__init__(path, report, replace=replace)
        versions = {name: importlib.metadata.version(name) for name in ("flametune", "vllm", "torch", "transformers")}
        host = {"system": platform.system(), "machine": platform.machine(), "cores": os.cpu_count()}
        created = datetime.now(UTC).isoformat(timespec="seconds")
        self._unwritten = (
            msgspec.json.encode(
                Header(FORMAT, command, created, versions | {"python": platform.python_version()}, host)
            )
            + b"\n"
        )

    def write(self, event: AnyEvent) -> None:
        self._unwritten += msgspec.json.encode(_recordable(event)) + b"\n"
        # Until a pool is planned, the input may still be refused.
        if self._file or self._closed or isinstance(event, Planned):
            self.append(self._unwritten)
            self._unwritten = b""

    def close(self) -> None:
        if self._file:
            self.append(END)
        super().close()


def _recordable(event: AnyEvent) -> AnyEvent:
    """The event without secrets, and without words that may quote a server or a file, and so a prompt."""
    match event:
        case Loaded():
            return msgspec.structs.replace(event, preset=hide_in_preset(event.preset))
        case Planned():
            return msgspec.structs.replace(event, model=hide_in_text(event.model))
        case Staged():
            return msgspec.structs.replace(event, stage=hide_in_text(event.stage))
        case Noted():
            return msgspec.structs.replace(event, text=hide_in_text(event.text), detail="")
        case Stopped():
            return msgspec.structs.replace(event, text="The run failed here.")
    return event


@dataclass
class Recording:
    path: Path
    header: Header
    events: list[AnyEvent]
    cut_short: bool

    def preset(self, overrides: dict[str, Any]) -> Preset:
        loaded = next((event for event in self.events if isinstance(event, Loaded)), None)
        if loaded is None:
            raise InputError(f"{self.path} ends before its preset.")
        return from_table(loaded.preset, loaded.name, str(self.path), self.path.parent, overrides)


def is_recording(path: Path) -> bool:
    with reading(path), path.open("rb") as file:
        return MAGIC in file.readline(4096)


def load_recording(path: Path) -> Recording:
    if not is_recording(path):
        raise InputError(f"{path} is not a flametune recording; make one with --record.")
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is larger than the limit of {MAX_BYTES // 2**30} GiB.")
    decoder: msgspec.json.Decoder[AnyEvent] = msgspec.json.Decoder(AnyEvent)
    events, number, whole = [], 1, False
    with reading(path), path.open(encoding="utf-8-sig") as file:
        try:
            header = msgspec.json.decode(file.readline(MAX_LINE), type=Header)
            if header.flametune_recording != FORMAT:
                raise InputError(f"{path} has the newer format {header.flametune_recording}; upgrade flametune.")
            while line := file.readline(MAX_LINE):
                number += 1
                if len(line) < 64 and "".join(line.split()) == END.decode().strip():
                    whole = True
                elif line.strip():
                    events.append(upgrade(decoder.decode(line)))
        except msgspec.DecodeError as error:
            # Only the last line can have been cut by a crash.
            if number == 1 or file.read(2**16).strip("\0\n "):
                raise InputError(f"{path}, line {number}: the recording is damaged: {error}.") from None
    return Recording(path, header, events, not whole)
