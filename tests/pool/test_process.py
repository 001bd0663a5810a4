import psutil

from flametune.engine.process import Process
from support import gone, wait_for


def test_the_whole_group_ends_even_if_the_guard_itself_is_killed():
    process = Process("test", ["/bin/sh", "-c", "sleep 300 & sleep 300 & wait"])
    guard = psutil.Process(process.pid)
    wait_for(lambda: len(guard.children(recursive=True)) == 3)
    family = guard.children(recursive=True)
    guard.kill()
    wait_for(lambda: gone(family), 10)
    process.stop()


def test_a_known_cause_in_the_log_is_put_in_the_user_s_terms():
    process = Process(
        "test", ["/bin/sh", "-c", "echo torch.OutOfMemoryError: CUDA out of memory; echo RuntimeError: failed"]
    )
    wait_for(lambda: not process.alive)
    process.stop()
    assert process.cause() == "the model does not fit the card; choose a smaller pool.model or pool.kv_gib"
