"""A folder of text documents, each asked every question of a list."""

import functools
from collections.abc import Iterator
from pathlib import Path

from flametune.engine.errors import InputError
from flametune.engine.files import read_text
from flametune.engine.settings.schema import WorkloadSettings
from flametune.engine.workload.records import MAX_ROW_CHARS
from flametune.engine.workload.request import Request

SUFFIXES = (".txt", ".text", ".md", ".markdown", ".rst")


def read_folder(folder: Path, settings: WorkloadSettings) -> Iterator[Request]:
    listing = Path(settings.questions_file or folder / "questions.txt")
    if not listing.is_file():
        raise InputError(f"{listing} is missing; write one question a line there, or set workload.questions_file.")
    questions = [line.strip() for line in read_text(listing, MAX_ROW_CHARS).split("\n") if line.strip()]
    documents = [
        path
        for path in sorted(folder.rglob("*"))
        if path.suffix.lower() in SUFFIXES and path.is_file() and not path.samefile(listing)
        if not any(part.startswith(".") for part in path.relative_to(folder).parts)
    ]
    if not questions or not documents:
        raise InputError(f"{folder} needs documents ({', '.join(SUFFIXES)}), and {listing} at least one question.")
    text = functools.lru_cache(256)(lambda path: read_text(path, MAX_ROW_CHARS).strip())

    def prompt(path: Path, question: str) -> str:
        # An empty prompt is skipped and counted, which a question about nothing should be.
        return text(path) and f"{text(path)}\n\n{question}"

    for document, path in enumerate(documents):
        for number, question in enumerate(questions, 1):
            name = f"{path.relative_to(folder)}-q{number}"
            yield Request(name, functools.partial(prompt, path, question), settings.output_tokens, document=document)
