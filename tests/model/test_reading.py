"""What vLLM can read, we plan; what it cannot gets one sentence."""

import argparse
import json
import os
import shutil
from importlib import resources

import pytest

from flametune.engine import api
from flametune.engine.errors import InputError
from flametune.engine.experiment.inspection import inspect_workload
from flametune.engine.model.reading import fetching, read_model, vllm_here
from flametune.engine.model.shape import LLAMA_8B, LLAMA_SHAPE, SMALL_MODEL, Shape
from flametune.engine.pool.plan import ONLY_ON, Plan
from flametune.engine.pool.tickets import cost_of
from flametune.engine.settings.schema import PoolSettings
from models import FAMILIES, inspect_in_this_process, model_folder


@pytest.fixture(autouse=True)
def quickly():
    inspect_in_this_process()


def plan(folder, **settings):
    return Plan.for_cards(PoolSettings(device="gpu", model=str(folder), **settings), [8]).with_shape()


def test_the_bundled_shape_is_what_vllm_reads_and_has_llama_s_size():
    assert Shape.of(read_model((LLAMA_SHAPE,))[1].model_config) == LLAMA_8B
    assert round(LLAMA_8B.parameters / 1e9, 2) == 8.03
    assert 2 * LLAMA_8B.kv_values == 128 * 1024


@pytest.mark.parametrize("family", FAMILIES)
def test_every_family_is_planned_and_inspected(tmp_path, family):
    folder = model_folder(tmp_path, family)
    found = plan(folder, tokenizer=SMALL_MODEL)
    assert 2048 <= found.context <= 32_768 and cost_of(found.shape).attend >= 0
    assert found.shape.dense == (family in ("llama", "mistral", "qwen3", "qwen3.5"))
    small = {"model": str(folder), "tokenizer": SMALL_MODEL, "documents": 2, "document_tokens": 200}
    assert inspect_workload(api.load_preset("reuse", small).settings).prompt_tokens == 8 * 216


def test_text_of_an_exact_length_is_generated_for_a_tekken_tokenizer(tmp_path):
    folder = model_folder(tmp_path, "mistral")
    (folder / "consolidated.safetensors").touch()
    shutil.copy(resources.files("mistral_common") / "data/tekken_240911.json", folder / "tekken.json")
    settings = api.load_preset("reuse", {"model": str(folder), "documents": 2, "document_tokens": 200}).settings
    # Each prompt also starts with the tokenizer's own first token.
    assert inspect_workload(settings).prompt_tokens == 8 * 217


def test_a_folder_with_no_tokenizer_is_named(tmp_path):
    with pytest.raises(InputError, match=r"qwen3 .*pool\.tokenizer"):
        plan(model_folder(tmp_path, "qwen3")).load_tokenizer()


def test_a_model_with_its_own_code_names_the_setting(tmp_path):
    config = {"architectures": ["Own"], "model_type": "own", "auto_map": {"AutoConfig": "own.OwnConfig"}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(InputError, match=r"set pool\.vllm\.trust_remote_code=true"):
        plan(tmp_path)


def test_a_gated_model_gets_one_sentence():
    with pytest.raises(InputError, match=r"^m is gated: .*HF_TOKEN"), fetching("m"):
        raise OSError("You are trying to access a gated repo.\nMake sure to have access to it")


def test_reading_a_model_leaves_the_caller_s_variables_alone(tmp_path):
    before = {name: value for name, value in os.environ.items() if name.startswith(("FLAMETUNE", "VLLM_HOST"))}
    plan(model_folder(tmp_path, "llama"))
    assert {name: value for name, value in os.environ.items() if name.startswith(("FLAMETUNE", "VLLM_HOST"))} == before


def test_we_know_the_switches_that_have_no_negative_form():
    with vllm_here():
        from flametune.engine.model.arguments import Parser, make_arg_parser

        actions = make_arg_parser(Parser())._actions
    assert {action.dest for action in actions if isinstance(action, argparse._StoreTrueAction)} == ONLY_ON
