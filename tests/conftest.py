import os
import tempfile

import pytest
from hypothesis import settings

from flametune.engine import api
from flametune.engine.model.shape import SMALL_MODEL
from flametune.engine.model.tokenizer import Tokenizer

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")
os.environ["XDG_STATE_HOME"] = os.environ["VLLM_CONFIG_ROOT"] = tempfile.mkdtemp(prefix="flametune-tests-")


@pytest.fixture(scope="session")
def tokenizer():
    return Tokenizer(SMALL_MODEL)


@pytest.fixture(scope="session")
def events():
    return []


@pytest.fixture(scope="session")
async def live(events):
    """The one pool of two emulated B200s that most tests share. Its small KV overflows quickly."""
    preset = api.load_preset("reuse", {"device": "emulated", "kv_gib": 4, "max_model_len": 16_384, "hang_s": 8})
    async with api.open_pool(preset, listener=events.append) as pool:
        yield pool


def pytest_terminal_summary(terminalreporter):
    """What the tests on real cards found, short enough to send to us."""
    ended = [report for kind in ("passed", "failed", "error") for report in terminalreporter.stats.get(kind, [])]
    if on_cards := sorted(
        (report for report in ended if report.fspath.startswith("tests/gpu/")), key=lambda report: report.start
    ):
        terminalreporter.section("flametune on real cards")
    for report in on_cards:
        terminalreporter.line(f"{report.outcome:<7}{report.duration:5.0f} s  {report.nodeid.partition('::test_')[2]}")
        for _, line in report.user_properties:
            terminalreporter.line(f"{'':16}{line}")
