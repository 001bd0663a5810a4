from flametune.engine.schedule.batching import Batcher
from flametune.engine.settings.knobs import Tuning


def test_a_batch_leaves_when_full_or_when_its_window_ends():
    batcher, tuning = Batcher(), Tuning(batch_limit=2, batch_window_ms=500)
    batcher.add(1, "a", since=10)
    assert batcher.due(tuning) == 10.5
    batcher.add(2, "b", since=10.1)
    batcher.add(3, "c", since=10.2)
    assert batcher.due(tuning) == 10
    assert batcher.take(tuning) == ["a", "b"]
    assert batcher.due(tuning) == 10.7


def test_without_async_admission_a_batch_waits_for_the_one_before():
    batcher, tuning = Batcher(), Tuning(batch_limit=1, async_admission=False)
    batcher.add(1, "a", since=0)
    batcher.add(2, "b", since=0)
    batcher.take(tuning)
    assert batcher.due(tuning) is None
    batcher.remove(1)
    assert batcher.due(tuning) == 0


def test_the_window_runs_from_the_earliest_arrival_in_the_batch():
    batcher, tuning = Batcher(), Tuning(batch_window_ms=2000)
    batcher.add(2, "cheap", since=10)
    batcher.add(1, "overtaken", since=3)
    assert batcher.due(tuning) == 5
