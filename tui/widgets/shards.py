"""The shards: a row each where they fit, and otherwise one cell each."""

from rich.text import Text

from flametune.engine.measure.board import Board
from flametune.engine.measure.events import Reading, Staged, State
from flametune.engine.measure.units import number, plain, share
from flametune.tui.theme import BLUE, FAINT, FLAME, GREEN, RED, YELLOW
from flametune.tui.widgets.view import View, bar

GAUGES = (("batch", "occupancy", FLAME), ("KV", "kv", GREEN), ("GPU", "gpu", BLUE))
LEVELS = "▁▂▃▄▅▆▇█"
# Up to this many shards get a row each, on a large and on a small terminal.
ROWS, FEW_ROWS = 8, 2


class Shards(View):
    def draw(self, board: Board, width: int, height: int) -> list[Text]:
        count = board.pool.shards if board.pool else 0
        tick = board.ticks[-1] if board.ticks else None
        readings = tick.shards if tick and len(tick.shards) == count else [Reading()] * count
        unreported = Staged("ready", state=State.READY) if tick else Staged("waiting")
        stages = [board.stages.get(index, unreported) for index in range(count)]
        self.border_subtitle = f"{tick.backlog:,} waiting in the pool" if tick else ""
        if count > (FEW_ROWS if self.screen.has_class("-short") else ROWS):
            lines = _cells(readings, stages, width)
        else:
            lines = _rows(readings, stages, width)
        if len(lines) != height:
            self.styles.height = len(lines) + self.styles.gutter.height
        return lines


def _rows(readings: list[Reading], stages: list[Staged], width: int) -> list[Text]:
    cells = max((width - 78) // 3, 0)
    gauges = "".join(f"{name:>6}{'':{cells and cells + 1}}" for name, _, _ in GAUGES)
    lines = [Text(f"shard queue  run{gauges}{'GPU mem':>10}{'power':>8}{'host CPU':>10}{'host mem':>10}", FAINT)]
    for index, (one, stage) in enumerate(zip(readings, stages, strict=True)):
        line = Text(f"{index:>5}")
        if stage.state is not State.READY:
            lines.append(line.append(f" {plain(stage.stage)} …", RED if stage.state is State.DOWN else YELLOW))
            continue
        line.append(f"{_count(one.queue):>6}{_count(one.running):>5}")
        for _, name, colour in GAUGES:
            line.append(f"{share(getattr(one, name), 0):>6}{' ' if cells else ''}").append(
                bar(getattr(one, name), cells, colour)
            )
        line.append(
            f"{number(one.gpu_gib, 'GiB'):>10}{number(one.power_w, 'W'):>8}"
            f"{share(one.cpu, 0):>10}{number(one.host_gib, 'GiB'):>10}"
        )
        lines.append(line)
    return lines


def _cells(readings: list[Reading], stages: list[Staged], width: int) -> list[Text]:
    room, lines = max(width - 6, 1), []
    for label, name, colour in GAUGES[1:] if width < 100 else GAUGES:
        for start in range(0, len(readings), room):
            line = Text.assemble((f"{label:<6}", FAINT))
            for one, stage in zip(readings[start : start + room], stages[start : start + room], strict=True):
                value = getattr(one, name)
                if stage.state is not State.READY:
                    line.append(*(("×", RED) if stage.state is State.DOWN else ("…", YELLOW)))
                else:
                    line.append("?" if value is None else LEVELS[min(int(value * 8), 7)], colour)
            lines.append(line)

    def total(name: str) -> float | None:
        known = [value for one in readings if (value := getattr(one, name)) is not None]
        return sum(known) if known else None

    up = sum(stage.state is State.READY for stage in stages)
    return [
        *lines,
        Text(
            f"{up}/{len(stages)} up · "
            f"queue {_count(total('queue'))} · run {_count(total('running'))} · "
            f"GPU {number(total('gpu_gib'), 'GiB')}, {number(total('power_w'), 'W')} · "
            f"host {number(total('cpu'), 'cores')}, {number(total('host_gib'), 'GiB')}"
        ),
    ]


def _count(value: float | None) -> str:
    return "n/a" if value is None else f"{value:.0f}"
