"""Applies dotted keys to settings, and names whatever is wrong with them."""

import functools
import os
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import msgspec
from msgspec import inspect, structs

from flametune.engine.errors import InputError, nearest
from flametune.engine.settings.knobs import KNOBS
from flametune.engine.settings.schema import MAX_REQUESTS, FieldPaths, Settings

FIELDS: dict[str, Any] = {
    f"{section.name}.{field.name}": field.type
    for section in structs.fields(Settings)
    for field in structs.fields(section.type)
}
FIELD_PATH = "workload.fields."
PATHS = ("workload.file", "workload.questions_file")
FOLDERS_OR_NAMES = ("pool.model", "pool.tokenizer")
SWITCHES = {"true": True, "on": True, "yes": True, "false": False, "off": False, "no": False}
MAX_CARDS = 1024
# vLLM's short forms, which would otherwise get past the checks on the long ones.
SHORT_NAMES = {"tp": "tensor_parallel_size", "pp": "pipeline_parallel_size", "dp": "data_parallel_size"}
# Over `http`, setting one of these is asking for the scheduler.
SCHEDULING = ("tuning.order", "tuning.placement")

# Engine arguments that a preset may not pass through, with what to do instead.
RESERVED = {
    **{name: f"set pool.{name}" for name in ("model", "tokenizer", "max_model_len")},
    "kv_cache_memory_bytes": "set pool.kv_gib",
    "max_num_batched_tokens": "set pool.token_budget_limit",
    "max_num_seqs": "set pool.max_seqs_limit",
    "max_num_scheduled_tokens": "set tuning.token_budget",
    "max_num_active_seqs": "set tuning.max_seqs",
    "hf_token": "put it in the HF_TOKEN variable, since presets are saved and recorded",
    "api_key": "put it in the FLAMETUNE_API_KEY variable, since presets are saved and recorded",
    **dict.fromkeys(("host", "port", "uds", "scheduler_cls", "config"), "remove it"),
    "data_parallel_size": "set pool.shards",
    **dict.fromkeys(("pipeline_parallel_size", "prefill_context_parallel_size"), "set pool.vllm.tensor_parallel_size"),
    "nnodes": "the cards of a shard are on one node, so remove it",
    "device_ids": "choose the cards with CUDA_VISIBLE_DEVICES",
}


def parse_pairs(pairs: Iterable[str], where: str = "--set") -> dict[str, Any]:
    """Turn `KEY=VALUE` words, as typed in a shell, into overrides."""
    overrides = {}
    for pair in pairs:
        key, equals, text = pair.partition("=")
        if not equals:
            raise InputError(f"{where} {pair}: write KEY=VALUE, such as tuning.affinity=false.")
        key = _full_key(key.strip(), where)
        overrides[key] = _typed(key, text.strip())
    return overrides


def flatten(table: Mapping[str, Any]) -> dict[str, Any]:
    """Turn a preset's tables into dotted keys."""
    flat = {}
    for name, section in table.items():
        if isinstance(section, dict):
            flat.update({f"{name}.{key}": value for key, value in section.items()})
        else:
            flat[name] = section
    return flat


def override(settings: Settings, overrides: Mapping[str, Any], where: str = "--set", folder: Path = Path()) -> Settings:
    """Return `settings` with `overrides` applied. Relative paths start at `folder`."""
    for given, value in overrides.items():
        key = _full_key(given, where)
        if key.startswith("pool.vllm."):
            key, value = "pool.vllm", {key.removeprefix("pool.vllm."): value}
        if key.startswith(FIELD_PATH):
            key, value = "workload.fields", settings.workload.fields.named() | {key.removeprefix(FIELD_PATH): value}
        if key == "workload.fields":
            value = _field_paths(value, where)
        try:
            value = msgspec.convert(value, FIELDS[key])
        except msgspec.ValidationError:
            raise InputError(f"{where}: {key} = {value!r:.80} {_expected(key, value)}.") from None
        if key == "pool.vllm":
            value = settings.pool.vllm | {_engine_argument(name): v for name, v in value.items()}
            value = {name: given for name, given in value.items() if given is not None}
        elif value and key in PATHS + FOLDERS_OR_NAMES:
            path = os.path.abspath(folder / os.path.expanduser(value))
            value = path if key in PATHS or os.path.isdir(path) else value
        section, name = key.split(".")
        changed = structs.replace(getattr(settings, section), **{name: value})
        settings = structs.replace(settings, **{section: changed})
    asks = any(_full_key(given, where) in SCHEDULING for given in overrides)
    if asks and settings.pool.backend == "http" and settings.pool.scheduler is None:
        settings = structs.replace(settings, pool=structs.replace(settings.pool, scheduler=True))
    if problem := _conflict(settings):
        raise InputError(f"{where}: {problem}.")
    return settings


def _field_paths(table: Any, where: str) -> Any:
    """Name a wrong key here, where the nearest right one is known."""
    known = FieldPaths.__struct_fields__
    for name in table if isinstance(table, dict) else ():
        if name not in known:
            raise InputError(f"{where}: unknown key {FIELD_PATH}{name}; the nearest is {nearest(name, known)}.")
    return {} if table is None else table


def _engine_argument(given: str) -> str:
    name = given.lstrip("-").replace("-", "_")
    return SHORT_NAMES.get(name, name)


def _full_key(key: str, where: str) -> str:
    if key in FIELDS or key.startswith(("pool.vllm.", FIELD_PATH)):
        return key
    if key.startswith("fields."):
        return f"workload.{key}"
    if matches := [full for full in FIELDS if full.endswith(f".{key}")]:
        return matches[0]
    by_name = {full.partition(".")[2]: full for full in FIELDS}
    name = key.rpartition(".")[2]
    guess = by_name.get(name) or (nearest(key, FIELDS) if "." in key else by_name[nearest(name, by_name)])
    raise InputError(f"{where}: unknown key {key}; the nearest is {guess}.")


@functools.cache
def _kind(key: str) -> inspect.Type:
    kind = inspect.type_info(FIELDS[key])
    kind = kind.types[0] if isinstance(kind, inspect.UnionType) else kind
    return kind.type if isinstance(kind, inspect.Metadata) else kind


def _typed(key: str, text: str) -> Any:
    kind = _kind(key) if key in FIELDS else None
    if not text:
        return None
    if isinstance(kind, inspect.BoolType):
        return SWITCHES.get(text.lower(), text)
    if isinstance(kind, inspect.VarTupleType) and not text.startswith("["):
        return text.split(",")
    is_text = isinstance(kind, inspect.StrType | inspect.LiteralType) or key.startswith(FIELD_PATH)
    if is_text and text[0] not in "\"'":
        return text
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except ValueError:
        return text


def _expected(key: str, value: object) -> str:
    match kind := _kind(key):
        case inspect.LiteralType(values):
            names = [str(name) for name in values]
            return f"must be one of {', '.join(names)}; the nearest is {nearest(str(value), names)}"
        case inspect.IntType() | inspect.FloatType():
            noun = "a whole number" if isinstance(kind, inspect.IntType) else "a number"
            start = f"above {kind.gt}, up" if kind.ge is None else f"from {kind.ge}"
            return f"must be {noun} {start} to {int(kind.le or 0)}"
        case inspect.BoolType():
            return "must be true or false, without quotes"
        case inspect.StrType():
            return "must be text in quotes"
        case inspect.DictType():
            return "must be a table"
        case inspect.StructType():
            return 'must be a table of paths in quotes, such as { messages = "request.messages" }'
    return "must be a list of texts in quotes"


def _conflict(settings: Settings) -> str | None:
    pool, load = settings.pool, settings.workload
    for knob in KNOBS.values():
        value, limit = getattr(settings.tuning, knob.name), getattr(pool, knob.limit, None)
        if value and limit and value > limit:
            return f"tuning.{knob.name} = {value} is above pool.{knob.limit} = {limit}; raise the limit"
    for name in pool.vllm.keys() & RESERVED.keys():
        return f"pool.vllm.{name} cannot be passed through; {RESERVED[name]}"
    cards = pool.vllm.get("tensor_parallel_size", 1)
    if type(cards) is not int or not 1 <= cards <= MAX_CARDS:
        return f"pool.vllm.tensor_parallel_size = {cards!r:.40} must be a whole number from 1 to {MAX_CARDS}"
    for url in pool.urls:
        if not url.startswith(("http://", "https://")):
            return f"pool.urls holds {url!r}, which must start with http:// or https://"
        if "@" in urlsplit(url).netloc or "?" in url:
            return "pool.urls may hold no password or query; put the key in the variable that pool.api_key_env names"
    for name in ("document_tokens", "output_tokens"):
        if (most := getattr(load, f"{name}_max")) is not None and most < getattr(load, name):
            return f"workload.{name}_max = {most} is below workload.{name} = {getattr(load, name)}"
    if load.file is None:
        if load.documents * load.questions * load.turns > MAX_REQUESTS:
            return f"workload.documents × questions × turns is above the limit of {MAX_REQUESTS:,} requests"
        if not (load.system_tokens or load.document_tokens or load.question_tokens):
            return "the prompts would be empty; set workload.document_tokens"
    return None
