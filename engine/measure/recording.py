"""Recordings: a header line, then the event stream, one JSON object a line."""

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
from flametune.engine.files import check_writable, reading
from flametune.engine.measure.events import AnyEvent, Loaded, Noted, Planned, Stopped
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

    def append(self, line: bytes) -> None:
        """The file is opened only now, so a run that never starts leaves an earlier one's file alone."""
        try:
            while line and not self._closed:
                self._file = self._file or io.FileIO(self._path, "w")
                line = line[self._file.write(line) :]
        except OSError as error:
            Journal.close(self)
            self._report(Noted(f"{self._path} stops here: {error.strerror}. The run goes on.", problem=True))

    def close(self) -> None:
        self._closed = True
        if self._file:
            self._file.close()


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
        # These two may quote a server or a file, and so a prompt.
        if isinstance(event, Noted):
            event = msgspec.structs.replace(event, detail="")
        elif isinstance(event, Stopped):
            event = msgspec.structs.replace(event, text="The run failed here.")
        self._unwritten += msgspec.json.encode(event) + b"\n"
        # Until a pool is planned, the input may still be refused.
        if self._file or self._closed or isinstance(event, Planned):
            self.append(self._unwritten)
            self._unwritten = b""

    def close(self) -> None:
        if self._file:
            self.append(END)
        super().close()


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
