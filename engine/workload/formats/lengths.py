"""Traces of times and lengths with no prefix information, such as Azure's and BurstGPT's."""

from collections.abc import Callable, Iterable

from flametune.engine.settings.schema import WorkloadSettings
from flametune.engine.workload.fields import Row
from flametune.engine.workload.request import Blocks, Request
from flametune.engine.workload.timeline import Timeline


def reader(settings: WorkloadSettings) -> Callable[[Row], Iterable[Request]]:
    timeline = Timeline(settings, usual_unit="s")

    def read(row: Row) -> list[Request]:
        prompt, output = Blocks(row.count("trace_length")), row.count("output_length")
        return [timeline.place(Request(str(row.place.number), prompt, max(output, 1), ignore_eos=True), row)]

    return read
