import os
import subprocess
from pathlib import Path

import pytest

from support import ROOT

CARDS = {
    "b200": "179 10 0 NVIDIA B200",
    "h100": "79 9 0 NVIDIA H100 80GB HBM3",
    "desktop": "24 8 9 NVIDIA GeForce RTX 4090",
}


@pytest.fixture(scope="session")
def stand_in_driver(tmp_path_factory):
    folder = tmp_path_factory.mktemp("driver")
    for library in ("libnvidia-ml.so.1", "libcuda.so.1"):
        subprocess.run(
            ["cc", "-shared", "-fPIC", "-o", folder / library, Path(__file__).with_name("driver.c")], check=True
        )
    return folder


@pytest.fixture
def machine(stand_in_driver, tmp_path, tokenizer):
    """The variables of a machine with such cards, as `./setup` finds it: nothing of the venv is on its PATH."""

    def variables(card, count):
        return {
            "LD_LIBRARY_PATH": str(stand_in_driver),
            "PATH": "/usr/bin:/bin:/usr/sbin",
            "PYTHONPATH": os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(ROOT / "tests")])),
            "STAND_IN_CARDS": f"{count} {CARDS[card]}",
            "STAND_IN_CUDA": "13000",
            "STAND_IN_FOLDER": str(tmp_path),
            "FLASHINFER_NO_DOWNLOAD": "1",
            "CUDA_VISIBLE_DEVICES": ",".join(map(str, range(count))),
            "CUDA_HOME": "",
            "FLAMETUNE_DEVICE": "",
        }

    return variables
