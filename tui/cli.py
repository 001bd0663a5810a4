"""The command line. Each command imports what it needs only when it runs, so that `--help` is quick."""

import contextlib
import importlib
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from flametune.engine.errors import RunError
from flametune.engine.measure.units import plain

FILE = click.Path(path_type=Path)
Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


def together(*decorators: Decorator) -> Decorator:
    def apply(function: Callable[..., Any]) -> Callable[..., Any]:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return apply


overrides = click.option(
    "--set", "pairs", multiple=True, metavar="KEY=VALUE", help="Override a key of the preset; repeatable."
)
preset = together(click.argument("preset"), overrides)
formats = together(
    click.option("--json", "format", flag_value="json", help="Print JSON."),
    click.option("--csv", "format", flag_value="csv", help="Print CSV."),
    click.option("--markdown", "format", flag_value="markdown", help="Print Markdown."),
)
screenshot = together(
    click.option("--screenshot", type=FILE, help="Save the final screen as .png or .svg."),
    click.option(
        "--size",
        default="160x48",
        show_default=True,
        metavar="COLSxROWS",
        help="The screenshot's size, when no terminal shows it.",
    ),
    click.option("--force", is_flag=True, help="Replace files that exist."),
)
files = together(click.option("--record", type=FILE, help="Record the run, for `flametune replay`."), screenshot)
outputs = click.option("--outputs", type=FILE, help="Write each request's output as a line of JSON.")
objective = click.option(
    "--objective",
    help="throughput, goodput, or a time such as ttft_p95.  "
    "[default: throughput, or latency_mean under poisson and trace arrivals]",
)


def call(name: str, options: dict[str, Any]) -> None:
    sys.exit(getattr(importlib.import_module("flametune.tui.commands"), name)(**options))


class Commands(click.Group):
    """A first word that is no command is a preset for the dashboard."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if not args or args[0] not in (*self.commands, "-h", "--help", "--version"):
            args = ["dashboard", *args]
        return super().parse_args(ctx, args)


@click.group(
    cls=Commands, context_settings={"help_option_names": ["-h", "--help"]}, subcommand_metavar="[PRESET] | COMMAND ..."
)
@click.version_option(package_name="flametune")
def cli() -> None:
    """Find out which settings make your vLLM traffic faster, and by how much.

    With no command, it opens the dashboard. PRESET is a bundled name, a TOML file or a recording.

    Exit status: 0 done, 1 the run failed or lost a request or a file, 2 bad input, 3 below --min-ratio.
    """


@cli.command()
@click.argument("preset", default="reuse")
@overrides
@files
def dashboard(**options: Any) -> None:
    """Watch bursts run, and switch knobs live (the default)."""
    call("dashboard", options)


@cli.command()
@together(preset, formats, outputs, files)
def run(**options: Any) -> None:
    """Run the preset's steps, with no dashboard."""
    call("run", options)


@cli.command()
@preset
@click.option("--a", multiple=True, metavar="KEY=VALUE", help="An override for arm A; repeatable.")
@click.option("--b", multiple=True, metavar="KEY=VALUE", help="An override for arm B; repeatable.")
@click.option("--best-stock", is_flag=True, help="Instead, compare `serve` with the best stock vLLM set-up.")
@click.option("--pairs", "count", type=click.IntRange(2, 1000), default=5, show_default=True, help="Pairs of bursts.")
@click.option("--min-ratio", type=click.FloatRange(0), help="Exit with 3 unless B is this many times as good as A.")
@objective
@together(formats, outputs, files)
def compare(**options: Any) -> None:
    """Compare two settings by cold bursts in pairs."""
    call("compare", options)


@cli.command()
@click.argument("recording", type=FILE)
@click.option("--speed", type=click.FloatRange(0, 1000, min_open=True), default=1, help="How fast to play.")
@together(formats, screenshot)
def replay(**options: Any) -> None:
    """Play a recording, with no engine."""
    call("replay", options)


@cli.command()
@together(preset, formats)
def inspect(**options: Any) -> None:
    """Show what a workload holds, with no engine."""
    call("inspect", options)


@cli.command()
@preset
@objective
@click.option("--trials", type=click.IntRange(1), help="Trials to run.  [default: 24]")
@click.option("--minutes", type=click.FloatRange(0, min_open=True), help="Start no trial after this long.")
@click.option(
    "--pairs",
    "count",
    type=click.IntRange(2, 1000),
    default=3,
    show_default=True,
    help="Pairs that confirm the winner.",
)
@click.option("--capacity", is_flag=True, help="Instead, find the arrival rate that the pool sustains within [slo].")
@click.option("--out", type=FILE, help="Write the settings to keep as a preset.")
@together(formats, files)
def tune(**options: Any) -> None:
    """Search the live knobs for the best settings."""
    call("tune", options)


@cli.command()
@preset
def export(**options: Any) -> None:
    """Print the `vllm serve` commands that match a preset."""
    call("export", options)


@cli.command()
@preset
@click.option("--host", default="127.0.0.1", show_default=True, help="Any other than loopback needs FLAMETUNE_API_KEY.")
@click.option("--port", type=click.IntRange(0, 65535), default=8000, show_default=True)
@click.option("--headless", is_flag=True, help="Show no dashboard.")
@click.option("--capture", type=FILE, help="Write the traffic as a trace, with no text.")
@files
def serve(**options: Any) -> None:
    """Serve the OpenAI protocol over the pool."""
    call("serve", options)


@cli.command()
def presets() -> None:
    """List the bundled presets."""
    call("presets", {})


def main() -> None:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    try:
        cli()
    except RunError as error:
        with contextlib.suppress(OSError):
            click.echo(f"flametune: {plain(str(error))}", err=True)
        sys.exit(error.status)
