"""The two kinds of failure that users see, each as one sentence and an exit status."""

import difflib
from collections.abc import Collection, Iterable


class RunError(Exception):
    """The run failed."""

    status = 1


class InputError(RunError):
    """A preset, an option or a file is wrong."""

    status = 2


def nearest(word: str, choices: Iterable[str]) -> str:
    return difflib.get_close_matches(word.lower(), list(choices), n=1, cutoff=0)[0]


def must_be(place: str, word: str, choices: Collection[str]) -> str:
    return f"{place} must be one of {', '.join(choices)}; the nearest is {nearest(word, choices)}."


def first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
