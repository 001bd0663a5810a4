"""Parses `vllm serve` flags with vLLM's own parser, so a flag means the same everywhere."""

import copy
from argparse import Namespace
from collections.abc import Mapping, Sequence
from typing import NoReturn

from vllm.config import ParallelConfig
from vllm.engine.arg_utils import AsyncEngineArgs
from vllm.entrypoints.common.cli_args import make_arg_parser, validate_parsed_serve_args
from vllm.usage.usage_lib import UsageContext
from vllm.utils.argparse_utils import FlexibleArgumentParser

from flametune.engine.errors import InputError, first_line, nearest

UNKNOWN = "unrecognized arguments: "


class Parser(FlexibleArgumentParser):
    def error(self, message: str) -> NoReturn:
        if not message.startswith(UNKNOWN):
            raise InputError(f"pool.vllm: {message}.")
        flag = message.removeprefix(UNKNOWN).split()[0].partition("=")[0]
        key = flag.removeprefix("--").removeprefix("no-").replace("-", "_")
        guess = nearest(key, [action.dest for action in self._actions])
        if guess == key:
            raise InputError(f"pool.vllm.{key} is no switch, so it cannot be false; give it a value, or remove it.")
        raise InputError(f"pool.vllm: unknown key {key}; the nearest is {guess}.")


def parse_flags(flags: Sequence[str]) -> Namespace:
    arguments: Namespace = make_arg_parser(Parser()).parse_args(list(flags))
    arguments.model = arguments.model_tag
    try:
        validate_parsed_serve_args(arguments)
    except (TypeError, ValueError) as error:
        raise InputError(f"pool.vllm: {first_line(error).removeprefix('Error: ')}.") from None
    return arguments


def raised_limits(arguments: AsyncEngineArgs, at_least: Mapping[str, int]) -> dict[str, int]:
    """The batch limits to pass so that the knobs can reach `at_least`; none where vLLM's own are enough."""
    if not any(at_least.values()):
        return {}
    own, model = copy.deepcopy(arguments), arguments.create_model_config()
    own._set_default_chunked_prefill_and_prefix_caching_args(model)
    own._set_default_max_num_seqs_and_batched_tokens_args(UsageContext.OPENAI_API_SERVER, model, ParallelConfig())
    own_seqs, own_budget = own.max_num_seqs or 0, own.max_num_batched_tokens or 0
    seqs = max(own_seqs, at_least["max_seqs_limit"])
    budget = arguments.max_num_batched_tokens or max(own_budget, seqs, at_least["token_budget_limit"])
    if (seqs, budget) == (own_seqs, own_budget):
        return {}
    return {"max_num_seqs": seqs, "max_num_batched_tokens": budget}
