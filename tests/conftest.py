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
