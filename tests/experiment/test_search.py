"""What a search keeps, and that it resumes, on queues whose behaviour is known."""

import itertools

import pytest

from flametune.engine.experiment.search import run_search
from flametune.engine.measure.events import Noted
from queueing import QueuePool, on, prompts


@pytest.fixture(autouse=True)
def state(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    return tmp_path / "flametune/searches"


def only_affinity_matters():
    return QueuePool(lambda knobs: 0.010 if knobs["affinity"] else 0.012)


def search(pool, settings, listener=None, **options):
    return on(pool, lambda rig: run_search(rig, settings, **{"count": 6} | options), listener)


def changed(found):
    return {name for name, value in found.tuning.items() if value != found.start[name]}


@pytest.mark.parametrize("objective", ["throughput", "ttft_p95"])
def test_only_what_mattered_changes(tmp_path, objective):
    settings = prompts(tmp_path, 32, affinity=False, compression="none", batch_limit=3, gc_freeze=False)
    found = search(only_affinity_matters(), settings, objective=objective)
    assert found.improved and changed(found) == {"affinity"}
    assert found.mattered == {"affinity": pytest.approx(1 / 6, abs=0.01)}


def test_of_two_knobs_that_stand_in_for_each_other_one_is_kept(tmp_path):
    pool = QueuePool(lambda knobs: 0.010 if knobs["affinity"] or knobs["gc_freeze"] else 0.012)
    found = search(pool, prompts(tmp_path, 32, affinity=False, gc_freeze=False))
    assert found.improved and changed(found) in ({"affinity"}, {"gc_freeze"})


def test_under_paced_arrivals_a_search_lowers_the_latency(tmp_path):
    found = search(only_affinity_matters(), prompts(tmp_path, 32, affinity=False, arrival="poisson", rate=2))
    assert (found.objective, changed(found)) == ("latency_mean", {"affinity"})


def test_a_search_resumes_after_a_lost_result_a_torn_file_and_a_new_kv_size(tmp_path, state):
    def lose(_):
        raise BrokenPipeError

    pool, sizes, settings, events = only_affinity_matters(), itertools.count(100_000, 16), prompts(tmp_path, 8), []
    pool.kv_tokens = lambda: next(sizes)
    with pytest.raises(BrokenPipeError):
        search(pool, settings, deliver=lose)
    [file] = state.iterdir()
    file.write_bytes(file.read_bytes()[:-20])
    found = search(pool, settings, events.append)
    assert [event.text for event in events if isinstance(event, Noted)] == ["Resuming the search after trial 5."]
    assert [trial.number for trial in found.trials] == [1, 2, 3, 4, 5, 6] and not file.exists()


def test_a_search_that_cannot_save_its_progress_says_so_once_and_goes_on(tmp_path):
    (tmp_path / "flametune").write_text("not a folder")
    events = []
    assert len(search(only_affinity_matters(), prompts(tmp_path, 8), events.append).trials) == 6
    assert ["cannot save" in event.text for event in events if isinstance(event, Noted)] == [True]
