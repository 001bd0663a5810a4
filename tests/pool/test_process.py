import sys
from pathlib import Path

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


def test_stopping_waits_for_the_whole_group_and_removes_its_shared_memory():
    script = "from multiprocessing import shared_memory as m; s = m.SharedMemory(create=True, size=9); print(s.name)"
    process = Process("test", ["/bin/sh", "-c", f"{sys.executable} -c '{script}; import time; time.sleep(300)' & wait"])
    shared = Path("/dev/shm", wait_for(lambda: process.log.read_text().strip()))
    family = psutil.Process(process.pid).children(recursive=True)
    assert shared.exists()
    process.stop()
    assert gone(family) and not shared.exists()


def test_a_known_cause_in_the_log_is_put_in_the_user_s_terms():
    process = Process(
        "test", ["/bin/sh", "-c", "echo torch.OutOfMemoryError: CUDA out of memory; echo RuntimeError: failed"]
    )
    wait_for(lambda: not process.alive)
    process.stop()
    assert process.cause().startswith("the model does not fit the card; choose a smaller pool.model")
