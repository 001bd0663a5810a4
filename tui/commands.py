"""What each command does. Results go to stdout and progress to stderr; the return value is the exit status."""

import asyncio
import io
import os
import sys
from pathlib import Path
from typing import Any

from flametune.engine.driver.commands import Load
from flametune.engine.errors import InputError, RunError
from flametune.engine.measure import events
from flametune.engine.measure.objectives import choose_objective
from flametune.engine.measure.recording import Recording, is_recording, load_recording
from flametune.engine.measure.redact import HIDDEN
from flametune.engine.measure.results import Summary
from flametune.engine.serve.options import Endpoint
from flametune.engine.settings.overrides import parse_pairs
from flametune.engine.settings.presets import bundled, load_preset, save_preset
from flametune.engine.settings.schema import Preset
from flametune.tui import report
from flametune.tui.formats import WRITERS
from flametune.tui.plot import reuse_curve
from flametune.tui.session import Session, show_progress

Pairs = tuple[str, ...]
FAILED, BELOW_MIN_RATIO = 1, 3


def dashboard(preset: str, pairs: Pairs, **files: Any) -> int:
    loaded = _preset(preset, pairs)
    if not _has_terminal() and files["screenshot"]:
        return run(preset, pairs, None, **files)
    with _session("dashboard", preset, loaded, files) as session:
        return _show_live(Load(loaded), session, "use `flametune run`")


def run(preset: str, pairs: Pairs, format: str | None, **files: Any) -> int:
    loaded = _preset(preset, pairs)
    with _session("run", preset, loaded, files) as session:
        from flametune.engine import api

        steps = session.run(api.run(loaded, listener=session.listen, outputs=session.output))
        _print(report.of_steps(steps), format)
    return FAILED if any(map(_fell_short, steps)) else 0


def compare(
    preset: str,
    pairs: Pairs,
    a: Pairs,
    b: Pairs,
    best_stock: bool,
    count: int,
    min_ratio: float | None,
    objective: str | None,
    format: str | None,
    **files: Any,
) -> int:
    loaded, arms = _preset(preset, pairs), (parse_pairs(a, "--a"), parse_pairs(b, "--b"))
    if best_stock and (a or b):
        raise InputError("--best-stock chooses both arms; change the preset with --set in place of --a and --b.")
    with _session("compare", preset, loaded, files) as session:
        from flametune.engine import api

        options: dict[str, Any] = {
            "pairs": count,
            "min_ratio": min_ratio,
            "objective": objective,
            "listener": session.listen,
            "outputs": session.output,
        }
        found = session.run(api.best_stock(loaded, **options) if best_stock else api.compare(loaded, *arms, **options))
        _print(report.of_comparison(found), format)
    return BELOW_MIN_RATIO if found.below_min_ratio else 0


def replay(recording: Path, speed: float, format: str | None, **files: Any) -> int:
    with Session("replay", reads=(recording,), **files) as session:
        opened = load_recording(recording)
        if opened.cut_short:
            show_progress(events.Noted(f"{recording} was cut short; it is shown up to its last whole event."))
        session.events = opened.events
        if format or session.screenshot or not _has_terminal():
            _print(_recorded_report(opened), format)
            return 0
    from flametune.tui.replay import Replay

    app = Replay(opened.events, speed, cut_short=opened.cut_short)
    app.run()
    return app.return_code or 0


def inspect(preset: str, pairs: Pairs, format: str | None) -> int:
    loaded = _preset(preset, pairs)
    from flametune.engine.experiment.inspection import inspect_workload

    found = inspect_workload(loaded.settings)
    shown = report.of_inspection(found)
    if not format and found.reusable_tokens:
        shown.sentences = [*reuse_curve(found).splitlines(), "", *shown.sentences]
    _print(shown, format)
    return 0


def tune(
    preset: str,
    pairs: Pairs,
    objective: str | None,
    trials: int | None,
    minutes: float | None,
    count: int,
    capacity: bool,
    out: Path | None,
    format: str | None,
    **files: Any,
) -> int:
    loaded = _preset(preset, pairs)
    with _session("tune", preset, loaded, files | {"also": out}) as session:
        from flametune.engine import api
        from flametune.engine.experiment.capacity import require_slo

        if capacity:
            require_slo(loaded.settings)
        choose_objective(objective, loaded.settings)

        def deliver(found: report.Report, tuned: Preset) -> None:
            """The file comes first, and neither destination's failure costs the other its copy."""
            try:
                if out:
                    save_preset(tuned, out, replace=session.force)
            finally:
                _print(found, format)

        async def work() -> None:
            async with api.open_pool(loaded, listener=session.listen, check_workload=True) as pool:
                if capacity:
                    deliver(report.of_capacity(await pool.capacity()), pool.preset)
                    return
                await pool.search(
                    objective,
                    trials=trials or (None if minutes else 24),
                    minutes=minutes,
                    pairs=count,
                    deliver=lambda search: deliver(report.of_search(search), pool.preset),
                )

        session.run(work())
    return 0


def export(preset: str, pairs: Pairs) -> int:
    loaded = _preset(preset, pairs)
    from flametune.engine.experiment.export import export_commands

    _write(export_commands(loaded))
    return 0


def serve(preset: str, pairs: Pairs, host: str, port: int, headless: bool, capture: Path | None, **files: Any) -> int:
    loaded, endpoint = _preset(preset, pairs), Endpoint(host, port, str(capture) if capture else None, files["force"])
    endpoint.bind().close()
    with _session("serve", preset, loaded, files | {"also": capture}) as session:
        if not headless:
            return _show_live(Load(loaded, endpoint), session, "add --headless")
        from flametune.engine import api

        stop, serving = asyncio.Event(), False

        def listen(event: events.AnyEvent) -> None:
            nonlocal serving
            serving = serving or (isinstance(event, events.Staged) and event.state is events.State.SERVING)
            session.listen(event)

        def drain() -> bool:
            stop.set()
            return serving

        session.run(api.serve(loaded, endpoint, stop, listener=listen), drain)
    return 0


def presets() -> int:
    _write("\n".join(f"{name:<10}{load_preset(name).description}" for name in bundled()))
    return 0


def _preset(source: str, pairs: Pairs) -> Preset:
    path, overrides = Path(source), parse_pairs(pairs)
    if source not in bundled() and path.is_file() and is_recording(path):
        preset = load_recording(path).preset(overrides)
        if any(HIDDEN in repr(step.settings.pool) for step in preset.play()):
            show_progress(events.Noted(f"{path} has {HIDDEN} in place of a secret under [pool]; give it with --set."))
        return preset
    return load_preset(source, overrides)


def _session(command: str, source: str, preset: Preset, files: dict[str, Any]) -> Session:
    return Session(command, reads=(source, *(step.settings.workload.file for step in preset.play())), **files)


def _has_terminal() -> bool:
    return sys.stdin.isatty() and sys.stdout.isatty()


def _show_live(load: Load, session: Session, otherwise: str) -> int:
    if not _has_terminal():
        raise InputError(f"The dashboard needs a terminal; {otherwise}.")
    from flametune.tui.live import Live

    app = Live(load, session.record, session.screenshot, replace=session.force)
    session.report = lambda note: app.say(note.text, problem=True)
    asyncio.run(app.drive())
    session.report = show_progress
    failed = app.board.run.state is events.State.STOPPED or any(_fell_short(row.summary) for row in app.board.rows)
    return app.return_code or (FAILED if failed else 0)


def _fell_short(summary: Summary) -> bool:
    return bool(summary.failed) or not summary.completed


def _recorded_report(recording: Recording) -> report.Report:
    """What the recorded command printed, or as much of it as the recording holds."""
    command = recording.header.command
    for event in reversed(recording.events):
        match command, event:
            case "compare", events.Compared(comparison):
                return report.of_comparison(comparison)
            case "tune", events.Concluded(search, capacity):
                return report.of_search(search) if search else report.of_capacity(capacity)  # type: ignore[arg-type]
    kind = "window" if command == "serve" else "burst"
    return report.of_steps(
        [e.summary for e in recording.events if isinstance(e, events.Measured) and e.summary.kind == kind]
    )


def _print(found: report.Report, format: str | None) -> None:
    _write(WRITERS[format or "text"](found))
    if format in ("json", "csv"):
        for warning in found.warnings:
            show_progress(events.Noted(f"Warning: {warning}"))


def _write(text: str) -> None:
    try:
        print(text, flush=True)
    except OSError as error:
        # The unwritten text stays in the stream's buffer, where it would fail again at exit.
        sys.stdout = io.TextIOWrapper(io.FileIO(os.devnull, "w"))
        raise RunError(f"The results could not be written to stdout: {error.strerror}.") from None
