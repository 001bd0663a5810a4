"""Turns a tally into a summary, and puts it on the event stream."""

from typing import Literal

from flametune.engine.experiment.rig import Rig
from flametune.engine.measure.events import Measured, Noted
from flametune.engine.measure.meter import Tally
from flametune.engine.measure.results import Summary


def publish(
    rig: Rig, tally: Tally, *, name: str, kind: Literal["burst", "window"], seconds: float, skipped: int = 0
) -> Summary:
    pool = rig.pool
    summary = tally.summary(
        name=name,
        kind=kind,
        device=pool.plan.device,
        emulated=pool.plan.emulated,
        tuning=pool.values(),
        cold=pool.cold,
        seconds=seconds,
        skipped=skipped,
        embedded=pool.backend.embedded,
    )
    summary.warnings += pool.plan.warnings
    if tally.failed:
        rig.tell(Noted(f"{tally.failed:,} requests failed.", problem=True, detail=tally.error))
    rig.stream.tick(pool)
    rig.tell(Measured(summary))
    return summary
