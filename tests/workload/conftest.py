import json

import pytest

from flametune.engine.settings.schema import WorkloadSettings
from flametune.engine.workload.request_file import RequestFile
from flametune.engine.workload.source import Workload


@pytest.fixture
def write(tmp_path):
    def write(content, name="traffic"):
        if isinstance(content, list):
            content = "".join(json.dumps(row) + "\n" for row in content)
        (path := tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.fixture
def load(write, tokenizer):
    def load(content, **settings):
        return Workload(WorkloadSettings(file=str(write(content)), **settings), 8192, 49_152, lambda: tokenizer)

    return load


@pytest.fixture
def read(write):
    """The requests as the file gives them, with no chat rendered."""

    def read(content, name="traffic", **settings):
        return list(RequestFile(write(content, name), WorkloadSettings(**settings)))

    return read
