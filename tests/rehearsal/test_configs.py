"""On vLLM's CUDA platform, our shard, `standalone` and `export`'s line must resolve to the same config."""

import dataclasses
import shlex
from pathlib import Path
from types import SimpleNamespace

import pytest

from flametune.engine import api
from flametune.engine.experiment.export import export_commands
from flametune.engine.model.shape import SMALL_MODEL
from flametune.engine.pool.backends import backend
from flametune.engine.pool.stock import StockServer
from models import FAMILIES, inspect_in_this_process, model_folder
from support import ROOT, in_own_network

# docs/backends.md gives the reason for each.
MAY_DIFFER = ("instance_id", "engine_id", "generation_config", "max_num_scheduled_tokens", "max_num_active_seqs")
# The makers' own configs, where they lie beside the project.
PUBLISHED = sorted(path.parent for path in (ROOT.parent / "shared/data/models").glob("*/config.json"))
NGRAM = {"method": "ngram", "num_speculative_tokens": 3, "prompt_lookup_max": 4}
# Each setting, with a field that must show it.
FEATURES = [
    ({"quantization": "fp8_per_tensor"}, "model_config.quantization", "fp8_per_tensor"),
    ({"kv_cache_dtype": "fp8"}, "cache_config.cache_dtype", "fp8"),
    ({"speculative_config": NGRAM}, "speculative_config.num_speculative_tokens", 3),
    ({"kv_offloading_size": 4}, "kv_transfer_config.kv_connector", "OffloadingConnector"),
    ({"enable_prefix_caching": False}, "cache_config.enable_prefix_caching", False),
    ({"enable_chunked_prefill": False}, "scheduler_config.enable_chunked_prefill", False),
    ({"enable_extensible_kv_cache": False}, "cache_config.enable_extensible_kv_cache", False),
    ({"async_scheduling": False, "disable_log_stats": False}, "scheduler_config.async_scheduling", False),
]


def flat(value, path=""):
    """Every field of a config, by its dotted path."""
    if path.endswith("quant_config") or isinstance(value, type):
        return {path: value if isinstance(value, type) else type(value)}
    if hasattr(value, "to_dict"):
        return {path: value.to_dict()}
    if not dataclasses.is_dataclass(value):
        return {path: value}
    parts = {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    return {key: leaf for name, part in parts.items() for key, leaf in flat(part, f"{path}.{name}".lstrip(".")).items()}


def as_vllm_serve_resolves(words):
    """With vLLM's own command line, and none of our code."""
    from vllm.engine.arg_utils import AsyncEngineArgs
    from vllm.entrypoints.cli.serve import ServeSubcommand
    from vllm.usage.usage_lib import UsageContext
    from vllm.utils.argparse_utils import FlexibleArgumentParser

    parser = FlexibleArgumentParser()
    ServeSubcommand().subparser_init(parser.add_subparsers(dest="subparser"))
    arguments = parser.parse_args(words[words.index("serve") :])
    arguments.model = arguments.model_tag
    return AsyncEngineArgs.from_cli_args(arguments).create_engine_config(UsageContext.OPENAI_API_SERVER)


async def resolve(model, options=None, with_standalone=True, **changes):
    """Our shard's config, once it is shown to be the others' too."""
    from flametune.engine.shard.start import engine_config

    given = {"model": str(model), "tokenizer": SMALL_MODEL, "max_model_len": 2048, "pool.vllm": options or {}}
    preset = api.load_preset("reuse", given | changes)
    plan = dataclasses.replace(backend("local").plan(preset.settings.pool), uses=(preset.settings,))
    ours = flat(engine_config(plan.launch(0)))
    lines = [shlex.split(line)[:-1] for line in export_commands(preset).splitlines() if " vllm serve " in line]
    assert len(lines) == plan.shards
    server = StockServer(0, SimpleNamespace(plan=plan))
    await server.close()
    for words in [lines[-1], server.command()] if with_standalone else [lines[-1]]:
        theirs = flat(as_vllm_serve_resolves(words))
        differing = {name: (ours.get(name), value) for name, value in theirs.items() if ours.get(name) != value}
        assert {name: values for name, values in differing.items() if name.split(".")[-1] not in MAY_DIFFER} == {}, (
            model,
            options,
        )
    return ours


@pytest.mark.parametrize(
    ("card", "count", "limits"), [("b200", 2, (16384, 1024)), ("h100", 8, (8192, 1024)), ("desktop", 1, (2048, 256))]
)
async def test_the_three_resolve_alike(machine, request, tmp_path, card, count, limits):
    if await in_own_network(request, machine(card, count)):
        return
    from vllm.platforms import current_platform

    assert current_platform.is_cuda() and current_platform.device_count() == count
    inspect_in_this_process()
    llama = model_folder(tmp_path, "llama")

    def batch_limits(config):
        return config["scheduler_config.max_num_batched_tokens"], config["scheduler_config.max_num_seqs"]

    assert batch_limits(await resolve(llama)) == limits
    assert batch_limits(await resolve(llama, {"performance_mode": "throughput"})) == (2 * limits[0], 2 * limits[1])
    assert batch_limits(await resolve(llama, token_budget=512, max_seqs=8)) == limits
    # Standalone has no such knobs, and keeps vLLM's limits.
    assert batch_limits(await resolve(llama, with_standalone=False, token_budget=20_000)) == (20_000, limits[1])
    for options, field, value in FEATURES:
        assert (await resolve(llama, options))[field] == value

    # Names of hub models would be looked up, so each family is a folder.
    for model in [*(model_folder(tmp_path, family) for family in FAMILIES), *PUBLISHED]:
        options = {"tensor_parallel_size": count, "language_model_only": True}
        assert (await resolve(model, options))["parallel_config.tensor_parallel_size"] == count, Path(model).name
    experts = {"tensor_parallel_size": count, "enable_expert_parallel": True}
    assert (await resolve(model_folder(tmp_path, "qwen3-moe"), experts))["parallel_config.enable_expert_parallel"]
