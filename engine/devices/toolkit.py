"""The compiler and the kernels that FlashInfer needs, found the same way however flametune was launched."""

import contextlib
import importlib.metadata
import os
import shutil
import sys
import sysconfig
from pathlib import Path

import xxhash

from flametune.engine.files import state_folder

SCRIPTS = sysconfig.get_path("scripts")
INSTALL_KERNELS = f"{Path(SCRIPTS, 'vllm')} download-kernels"
KERNEL_PACKAGES = ("flashinfer-cubin", "flashinfer-jit-cache")


def installed(package: str) -> str | None:
    """The package's version, without a local part such as +cu130."""
    try:
        return importlib.metadata.version(package).partition("+")[0]
    except importlib.metadata.PackageNotFoundError:
        return None


def toolkit_variables() -> dict[str, str]:
    """FlashInfer runs `ninja` from PATH and nvcc from CUDA_HOME. Both come with vLLM, where it does not look."""
    variables = {"PATH": os.pathsep.join([SCRIPTS, os.environ.get("PATH", os.defpath)])}
    if not (os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH")) and (home := _toolkit_from_wheels()):
        variables["CUDA_HOME"] = str(home)
    return variables


def has_host_compiler() -> bool:
    return bool(shutil.which(os.environ.get("CXX", "c++")))


def _toolkit_from_wheels() -> Path | None:
    """Links that lay NVIDIA's wheels out as a toolkit: the linker wants lib64, and a libcudart with no version."""
    if not installed("nvidia-cuda-nvcc"):
        return None
    [nvcc] = [file for file in importlib.metadata.files("nvidia-cuda-nvcc") or () if file.name == "nvcc"]
    wheels = Path(nvcc.locate()).parents[1]
    home = state_folder("cuda") / xxhash.xxh3_64_hexdigest(f"{sys.prefix} {wheels}".encode())
    (home / "lib64").mkdir(parents=True, exist_ok=True)
    links = {home / name: wheels / name for name in ("bin", "include", "nvvm")}
    links |= {home / "lib64" / f"{file.name.partition('.')[0]}.so": file for file in wheels.glob("lib/*.so.*")}
    links |= {home / "lib64" / file.name: file for file in wheels.glob("lib/*.a")}
    for link, target in links.items():
        with contextlib.suppress(FileExistsError):
            link.symlink_to(target)
    return home
