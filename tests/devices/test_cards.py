"""NVML is stood in for here; what it says on a real card has not been checked."""

from types import SimpleNamespace

import pynvml
import pytest

from flametune.engine.devices import cards
from flametune.engine.devices.environment import device_environment
from flametune.engine.devices.plugin import platform
from flametune.engine.devices.plugin.profiles import batch_limits
from flametune.engine.errors import InputError, RunError
from flametune.engine.model.shape import GIB
from flametune.engine.pool.plan import make_plan
from flametune.engine.settings.schema import PoolSettings
from flametune.engine.shard.start import claim_card

UUIDS = ["GPU-aaaa-1", "GPU-bbbb-2", "GPU-bbcc-3"]


def failing(code):
    def call(*_):
        raise pynvml.NVMLError(code)

    return call


@pytest.fixture
def nvml(monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    calls = {
        "nvmlInit": lambda: None,
        "nvmlDeviceGetCount": lambda: 3,
        "nvmlDeviceGetHandleByIndex": UUIDS.__getitem__,
        "nvmlDeviceGetHandleByUUID": str,
        "nvmlDeviceGetUUID": str,
        "nvmlDeviceGetName": lambda _: "NVIDIA B200",
        "nvmlDeviceGetPowerUsage": lambda uuid: 1000 * int(uuid[-1]),
        "nvmlDeviceGetUtilizationRates": failing(pynvml.NVML_ERROR_NOT_SUPPORTED),
        "nvmlDeviceGetMemoryInfo": lambda uuid: SimpleNamespace(
            total=80 * GIB, free=(10 if uuid == UUIDS[0] else 79) * GIB
        ),
    }
    for name, call in calls.items():
        monkeypatch.setattr(pynvml, name, call)
    return monkeypatch


@pytest.mark.parametrize(("visible", "watts"), [("2,0", [3, 1]), ("GPU-bbb, 0", [2, 1]), ("MIG-dddd-7", [7]), ("", [])])
def test_readings_come_from_the_card_that_the_shard_gets(nvml, visible, watts):
    nvml.setenv("CUDA_VISIBLE_DEVICES", visible)
    found = cards.visible_cards()
    assert [card.power_w() for card in found] == watts
    for card in found:
        assert card.use() is None
        variables = device_environment("gpu", "b200", 0, 2, card)
        assert variables["CUDA_VISIBLE_DEVICES"] == card.uuid
        nvml.setenv("FLAMETUNE_DEVICE", variables["FLAMETUNE_DEVICE"])
        assert platform() is None


@pytest.mark.parametrize("visible", ["3", "GPU-bb", "GPU-z"])
def test_an_unknown_card_is_named(nvml, visible):
    nvml.setenv("CUDA_VISIBLE_DEVICES", visible)
    with pytest.raises(InputError, match=visible):
        cards.visible_cards()


def test_a_busy_card_a_large_model_and_too_few_cards_are_refused(nvml):
    busy, free, _ = cards.visible_cards()
    free.require_room(0.92, 16 * GIB)
    with pytest.raises(RunError, match="is busy, with 10 of 80 GiB free"):
        busy.require_room(0.92, 16 * GIB)
    with pytest.raises(RunError, match="need 140 GiB"):
        free.require_room(0.92, 140 * GIB)
    with pytest.raises(InputError, match="needs 4 GPUs"):
        make_plan(PoolSettings(shards=4), gpus=3)


def test_shards_of_one_pool_never_share_a_card(nvml):
    launch = SimpleNamespace(pool_id="test", index=1)
    assert [claim_card(launch).uuid for _ in range(3)] == [*UUIDS[1:], UUIDS[0]]
    with pytest.raises(RunError, match="no GPU left"):
        claim_card(launch)


def test_a_broken_driver_is_an_error_and_not_a_reason_to_emulate(nvml, tmp_path):
    nvml.setattr(pynvml, "nvmlInit", failing(pynvml.NVML_ERROR_DRIVER_NOT_LOADED))
    nvml.setattr(cards, "PCI_DEVICES", tmp_path)
    assert cards.visible_cards() == []
    (device := tmp_path / "0000:01:00.0").mkdir()
    (device / "vendor").write_text("0x10de\n")
    (device / "class").write_text("0x030200\n")
    with pytest.raises(RunError, match="driver does not answer"):
        cards.visible_cards()


@pytest.mark.parametrize(
    ("name", "gib"), [("B200", 179), ("H200", 140), ("H100", 79), ("A100-SXM4-80GB", 80), ("L4", 22)]
)
def test_the_default_limits_are_vllm_s_own(monkeypatch, name, gib):
    monkeypatch.setenv("FLAMETUNE_DEVICE", "emulated")
    from vllm.engine import arg_utils
    from vllm.usage.usage_lib import UsageContext

    monkeypatch.setattr(arg_utils.current_platform, "get_device_name", lambda: name)
    monkeypatch.setattr(arg_utils.current_platform, "get_device_total_memory", lambda: gib * GIB)
    theirs = [table[UsageContext.OPENAI_API_SERVER] for table in arg_utils.EngineArgs.get_batch_defaults(1)]
    assert list(batch_limits(name, gib * GIB, {}).values()) == theirs
