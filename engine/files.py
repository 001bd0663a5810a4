"""Opens users' files with errors that name them, and never replaces one unasked."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from flametune.engine.errors import InputError, RunError


@contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        yield
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8.") from None
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror or error}.") from None


def read_text(path: Path, limit: int) -> str:
    with reading(path), path.open(encoding="utf-8-sig") as file:
        text = file.read(limit + 1)
    if len(text) > limit:
        raise InputError(f"{path} is larger than the limit of {limit // 2**20} MiB.")
    return text


def check_writable(path: Path, *, replace: bool = False) -> None:
    """Refuse a bad destination now, before the work that would fill it."""
    if path.is_dir():
        raise InputError(f"{path} is a folder; name a file.")
    if path.is_file() and not replace:
        raise _exists(path)
    if not os.access(path if path.exists() else path.absolute().parent, os.W_OK):
        raise InputError(f"{path} cannot be written: its folder is missing or read-only.")


def claim(path: Path) -> None:
    """Create an empty file. Of two runs that try at once, only one succeeds."""
    try:
        path.resolve().touch(exist_ok=False)
    except FileExistsError:
        raise _exists(path) from None
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror}.") from None


@contextmanager
def create(path: Path, *, replace: bool = False) -> Iterator[BinaryIO]:
    """Write a file whole or not at all."""
    check_writable(path, replace=replace)
    is_device = path.exists() and not path.is_file()
    target = path.resolve()
    draft = path if is_device else target.with_name(f".{target.name}.{os.getpid()}")
    try:
        with draft.open("wb") as file:
            yield file
        if not is_device:
            if not replace:
                claim(path)
            draft.replace(target)
    except OSError as error:
        raise RunError(f"{path} could not be written: {error.strerror}.") from None
    finally:
        if not is_device:
            draft.unlink(missing_ok=True)


def state_folder(name: str) -> Path:
    """A private folder for what outlives a run: logs and unfinished searches."""
    folder = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state", "flametune", name)
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


def _exists(path: Path) -> InputError:
    return InputError(f"{path} already exists; choose another name, or pass --force to replace it.")
