"""Input that must be refused before it costs time or reaches a batch."""

import gzip

import numpy as np
import pytest

from flametune.engine.errors import InputError
from flametune.engine.settings.schema import WorkloadSettings
from flametune.engine.workload.given import given_request
from flametune.engine.workload.request_file import RequestFile

FINE = {"prompt": "hello", "max_tokens": 4, "cache_salt": None, "sampling": {}, "vocabulary": 1000}


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"prompt": "\ud800"}, "surrogate"),
        ({"prompt": [{"role": "user", "content": "\ud800"}]}, "surrogate"),
        ({"prompt": [2**40]}, "out of vocabulary"),
        ({"prompt": [-1]}, "out of vocabulary"),
        *(({"prompt": prompt}, "must be text") for prompt in (["a", "b"], [1.5], [[1]], [], "", None, b"a")),
        ({"prompt": [{"content": "hello"}]}, "needs a role"),
        ({"max_tokens": 0}, "max_tokens"),
        ({"max_tokens": "4"}, "max_tokens"),
        ({"cache_salt": 5}, "cache_salt"),
        ({"sampling": {"seed": 2**70}}, "seed"),
    ],
)
def test_generate_names_what_is_wrong_with_its_arguments(changes, cause):
    with pytest.raises(InputError, match=cause):
        given_request(**FINE | changes)


def test_generate_takes_token_ids_as_an_array():
    assert given_request(**FINE | {"prompt": np.array([1, 999])}).prompt.tolist() == [1, 999]


@pytest.mark.parametrize(
    ("start", "filler"),
    [("", "\n"), ('{"prompt": "a"}\n', "\n"), ('[{"prompt": "a"},', " " * 64), ("prompt\na\n", ",\n")],
)
def test_a_file_of_nearly_nothing_but_filler_is_refused(tmp_path, start, filler):
    (path := tmp_path / "prompts.gz").write_bytes(gzip.compress((start + filler * 150_000).encode()))
    with pytest.raises(InputError, match=r"prompts\.gz, line \d+: the file is nearly all blank lines"):
        list(RequestFile(path, WorkloadSettings()))


def test_blank_lines_between_many_rows_are_fine(tmp_path):
    (path := tmp_path / "prompts.jsonl").write_text(('{"prompt": "a"}' + "\n" * 12) * 10_000)
    assert sum(1 for _ in RequestFile(path, WorkloadSettings())) == 10_000


def test_a_quote_that_never_closes_is_refused(tmp_path):
    (path := tmp_path / "prompts.csv").write_text('prompt\nfine\n"' + "\n" * 1_100_000)
    with pytest.raises(InputError, match="line 3: a quoted value runs on"):
        list(RequestFile(path, WorkloadSettings()))
