"""Parses `vllm serve` flags with vLLM's own parser, so a flag means the same everywhere."""

from argparse import Namespace
from typing import NoReturn

from vllm.entrypoints.common.cli_args import make_arg_parser
from vllm.utils.argparse_utils import FlexibleArgumentParser

from flametune.engine.errors import InputError, nearest


class Parser(FlexibleArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"pool.vllm: {message}.")


def parse_flags(flags: list[str]) -> Namespace:
    parser = make_arg_parser(Parser())
    known = [option.removeprefix("--") for action in parser._actions for option in action.option_strings]
    given = []
    for flag in flags:
        name = flag.partition("=")[0].removeprefix("--")
        if flag.startswith("--") and name not in known:
            if name.removeprefix("no-") in known:
                continue  # A switch that has no negative form is off already.
            guess = nearest(name, known).replace("-", "_")
            raise InputError(f"pool.vllm: unknown key {name.replace('-', '_')}; the nearest is {guess}.")
        given.append(flag)
    arguments: Namespace = parser.parse_args(given)
    arguments.model = arguments.model_tag
    return arguments
