"""NVML's Python functions are stood in for here; what it says on a real card has not been checked."""

import inspect
import os
import shutil
import subprocess
from types import SimpleNamespace

import pynvml
import pytest

from flametune.engine.devices import cards, checks, toolkit
from flametune.engine.devices.claim import Claim
from flametune.engine.devices.environment import gpu_environment
from flametune.engine.devices.plugin import platform
from flametune.engine.errors import InputError, RunError
from flametune.engine.model.reading import vllm_here
from flametune.engine.model.shape import GIB
from flametune.engine.pool.plan import RANK_QUEUE_BYTES, Plan
from flametune.engine.settings.schema import PoolSettings

UUIDS = ["GPU-aaaa-1", "GPU-bbbb-2", "GPU-bbcc-3", "GPU-dddd-4"]


def failing(code):
    def call(*_):
        raise pynvml.NVMLError(code)

    return call


def memory(uuid):
    free = (10 if uuid == UUIDS[0] else 79) * GIB
    return SimpleNamespace(total=80 * GIB, free=free, used=80 * GIB - free)


@pytest.fixture
def nvml(monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    calls = {
        "nvmlInit": lambda: None,
        "nvmlDeviceGetCount": lambda: len(UUIDS),
        "nvmlDeviceGetHandleByIndex": UUIDS.__getitem__,
        "nvmlDeviceGetUUID": str,
        "nvmlDeviceGetName": lambda _: "NVIDIA B200",
        "nvmlDeviceGetCudaComputeCapability": lambda _: (10, 0),
        "nvmlDeviceGetPowerUsage": lambda uuid: 1000 * int(uuid[-1]),
        "nvmlDeviceGetUtilizationRates": failing(pynvml.NVML_ERROR_NOT_SUPPORTED),
        "nvmlDeviceGetMemoryInfo": memory,
    }
    for name, call in calls.items():
        monkeypatch.setattr(pynvml, name, call)
    return monkeypatch


@pytest.mark.parametrize(("visible", "watts"), [("2,0", [3, 1]), ("GPU-bbb, 0", [2, 1]), ("", [])])
def test_readings_come_from_the_card_that_the_shard_gets(nvml, visible, watts):
    nvml.setenv("CUDA_VISIBLE_DEVICES", visible)
    found = cards.visible_cards()
    assert [card.power_w() for card in found] == watts
    for card in found:
        assert card.use() is None
        variables = gpu_environment([card], 0)
        assert variables["CUDA_VISIBLE_DEVICES"] == card.uuid
        nvml.setenv("FLAMETUNE_DEVICE", variables["FLAMETUNE_DEVICE"])
        assert platform() is None


@pytest.mark.parametrize("visible", ["4", "GPU-bb", "GPU-z", "MIG-dddd-7"])
def test_an_unknown_card_or_a_mig_slice_is_refused_by_name(nvml, visible):
    nvml.setenv("CUDA_VISIBLE_DEVICES", visible)
    with pytest.raises(InputError, match=visible):
        cards.visible_cards()


def test_a_broken_driver_is_an_error_and_not_a_reason_to_emulate(nvml, tmp_path):
    nvml.setattr(pynvml, "nvmlInit", failing(pynvml.NVML_ERROR_DRIVER_NOT_LOADED))
    nvml.setattr(cards, "PCI_DEVICES", tmp_path)
    assert cards.visible_cards() == []
    (device := tmp_path / "0000:01:00.0").mkdir()
    (device / "vendor").write_text("0x10de\n")
    (device / "class").write_text("0x030200\n")
    with pytest.raises(RunError, match="driver does not answer"):
        cards.visible_cards()


def test_shards_of_one_pool_get_neighbouring_cards_and_never_share_one(nvml):
    first, second = Claim("test", 1, 2), Claim("test", 1, 2)
    assert [card.uuid for card in first.cards + second.cards] == UUIDS[2:] + UUIDS[:2]
    with pytest.raises(RunError, match="no cards left"):
        Claim("test", 0, 2)
    first.release()
    assert Claim("test", 0, 2).cards == first.cards


def plan(nodes, size, **settings):
    return Plan.for_cards(PoolSettings(vllm={"tensor_parallel_size": size}, **settings), nodes)


@pytest.mark.parametrize(
    ("nodes", "size", "given", "shards"),
    [([8], 2, None, 4), ([4, 4], 4, None, 2), ([3], 2, 1, 1), ([0], 1, None, 2), ([0], 2, None, 1), ([0], 8, 2, 2)],
)
def test_shards_default_to_the_cards_divided_by_their_size(nodes, size, given, shards):
    assert plan(nodes, size, shards=given).shards == shards


@pytest.mark.parametrize(
    ("nodes", "size", "settings", "message"),
    [
        ([3], 2, {}, "does not divide the 3 GPUs"),
        ([2, 2], 4, {"shards": 1}, "does not divide the 2 GPUs of a node"),
        ([4], 2, {"shards": 3}, "needs 6 GPUs"),
        ([0], 3, {}, "does not divide the 32 attention heads"),
        ([0], 2, {"device": "cpu"}, "no tensor parallelism"),
    ],
)
def test_a_size_that_does_not_fit_is_refused_in_the_plan(nodes, size, settings, message):
    with pytest.raises(InputError, match=message):
        plan(nodes, size, **settings).with_shape()


@pytest.fixture
def packages(nvml):
    installed = {"flashinfer-python": "1.0", "flashinfer-cubin": "1.0", "flashinfer-jit-cache": "1.0"}
    nvml.setattr(toolkit, "installed", installed.get)
    return installed


def test_a_busy_card_gets_advice_and_is_not_refused(packages):
    busy, free, *_ = cards.visible_cards()
    assert checks.check_machine([free], 0) == []
    [advice] = checks.check_machine([busy, free], 0)
    assert "is busy, with 10 of 80 GiB free" in advice


def test_missing_or_stale_kernels_get_the_command_to_run(packages, nvml):
    free = cards.visible_cards()[1:]
    packages["flashinfer-cubin"] = "0.9"
    with pytest.raises(RunError, match=r"not those of FlashInfer 1\.0; run: \S+vllm download-kernels"):
        checks.check_machine(free, 0)
    del packages["flashinfer-cubin"]
    assert "download-kernels" in checks.check_machine(free, 0)[0]
    nvml.setenv("CXX", "no-such-compiler")
    with pytest.raises(RunError, match="download-kernels"):
        checks.check_machine(free, 0)


def test_too_little_shared_memory_is_found_before_the_weights_load(packages, nvml):
    nvml.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=64 * 2**20))
    free = cards.visible_cards()[1:]
    checks.check_machine(free, plan([4], 1).launch(0).shared_bytes)
    offloading = Plan.for_cards(PoolSettings(vllm={"kv_offloading_size": 2}), [4])
    for needy, needed in ((plan([4], 2), "241"), (offloading, "2,048")):
        with pytest.raises(RunError, match=f"has 64 MiB free.*need {needed} MiB"):
            checks.check_machine(free, needy.launch(0).shared_bytes)


def test_the_queue_between_ranks_is_as_large_as_we_think():
    with vllm_here():
        from vllm.distributed.device_communicators.shm_broadcast import MessageQueue

    defaults = inspect.signature(MessageQueue).parameters
    assert 0 < RANK_QUEUE_BYTES - defaults["max_chunk_bytes"].default * defaults["max_chunks"].default <= 2**20


def test_the_compiler_from_the_wheels_builds_and_links_a_kernel(monkeypatch, tmp_path):
    """With the flags that FlashInfer links by."""
    monkeypatch.delenv("CUDA_HOME", raising=False)
    monkeypatch.setenv("PATH", "/usr/bin:/bin")
    variables = toolkit.toolkit_variables()
    assert shutil.which("ninja", path=variables["PATH"])
    (tmp_path / "one.cu").write_text(
        "__global__ void one(int *x) { *x = 1; }\nvoid run(int *x) { one<<<1, 1>>>(x); }\n"
    )
    script = (
        "$CUDA_HOME/bin/nvcc -gencode=arch=compute_100a,code=sm_100a -isystem $CUDA_HOME/include -Xcompiler -fPIC "
        "-c one.cu && c++ -shared one.o -L$CUDA_HOME/lib64 -lcudart -o one.so"
    )
    subprocess.run(script, shell=True, cwd=tmp_path, env=os.environ | variables, check=True)
    assert b"libcudart.so" in (tmp_path / "one.so").read_bytes()
