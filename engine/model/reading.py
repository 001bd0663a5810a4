"""Asks vLLM about a model in a process that runs no engine."""

import functools
import logging
import os
import threading
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from flametune.engine.errors import InputError, first_line
from flametune.engine.variables import DEVICE, PRIVATE

if TYPE_CHECKING:
    from vllm.config import VllmConfig

# vLLM reads these as it is imported. They keep it off the GPUs, and its log out of our results.
QUIET = {**PRIVATE, DEVICE: "none", "VLLM_LOGGING_STREAM": "ext://sys.stderr"}
_one_at_a_time = threading.RLock()


@contextmanager
def vllm_here() -> Iterator[None]:
    """Import vLLM inside this. The variables are taken back, so that the caller's own children never see them."""
    with _one_at_a_time:
        added = {name: value for name, value in QUIET.items() if name not in os.environ}
        os.environ.update(added)
        # Its warnings are about an engine that does not run here.
        logging.getLogger("vllm").setLevel(os.environ.get("VLLM_LOGGING_LEVEL", "ERROR").upper())
        try:
            yield
        finally:
            for name in added:
                del os.environ[name]


@contextmanager
def fetching(model: str, key: str = "pool.model") -> Iterator[None]:
    """Turn a failure to load a model's files into one sentence."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # Hubs, config classes and a model's own code each raise their own kinds.
        if "gated" in str(error).lower():
            raise InputError(
                f"{model} is gated: accept its licence on huggingface.co and set HF_TOKEN, or change {key}."
            ) from None
        if "trust_remote_code" in str(error):
            raise InputError(
                f"{model} brings its own code; if you trust that, set pool.vllm.trust_remote_code=true."
            ) from None
        # pydantic's first line only counts the errors, and the cause follows it.
        cause = str(error).rpartition("Value error, ")[2].partition(" [type=")[0]
        raise InputError(f"{model} cannot be loaded (check {key}): {first_line(ValueError(cause))}.") from None


@functools.lru_cache(8)
def read_model(flags: tuple[str, ...]) -> tuple[Namespace, "VllmConfig"]:
    """What vLLM makes of these `vllm serve` arguments, as far as that needs no card."""
    with vllm_here(), fetching(flags[0]):
        from vllm.config import VllmConfig
        from vllm.engine.arg_utils import AsyncEngineArgs

        from flametune.engine.model.arguments import parse_flags

        arguments = parse_flags(flags)
        engine = AsyncEngineArgs.from_cli_args(arguments)
        model = engine.create_model_config()
        # This process loads no weights, so it need not support their format.
        model.quantization = None
        return arguments, VllmConfig(
            model_config=model, structured_outputs_config=engine.create_structured_outputs_config()
        )
