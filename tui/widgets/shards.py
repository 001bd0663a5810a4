"""The shards: a row each where they fit, and otherwise one cell each."""

from rich.text import Text

from flametune.engine.measure.board import Board
from flametune.engine.measure.events import CardReading, Reading, Staged, State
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
        room = FEW_ROWS if self.screen.has_class("-short") else ROWS
        cards = [card for reading in readings for card in reading.cards]
        cards_fit = not cards or count + len(cards) <= room
        # Cards that share a line take the place of one row.
        if count + (not cards_fit) > room:
            lines = _cells(readings, stages, width, cards)
        else:
            lines = _rows(readings, stages, width, cards_fit) + ([] if cards_fit else [_card_line(cards, width)])
        if len(lines) != height:
            self.styles.height = len(lines) + self.styles.gutter.height
        return lines


def _rows(readings: list[Reading], stages: list[Staged], width: int, with_cards: bool) -> list[Text]:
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
        if with_cards:
            lines += [_card_row(rank, card, cells) for rank, card in enumerate(one.cards)]
    return lines


def _card_row(index: int, card: CardReading, cells: int) -> Text:
    """Its figures stand under those of its shard."""
    before_gpu = len("shard queue  run") + (len(GAUGES) - 1) * (6 + (cells and cells + 1))
    line = Text(f"{f'      card {index}':<{before_gpu}}{share(card.gpu, 0):>6}{' ' if cells else ''}", FAINT)
    line.append(bar(card.gpu, cells, BLUE))
    return line.append(f"{number(card.gpu_gib, 'GiB'):>10}{number(card.power_w, 'W'):>8}")


def _card_line(cards: list[CardReading], width: int) -> Text:
    """All cards on one line: with as many figures as fit, or else with a cell each for their use."""
    line = Text.assemble(("cards ", FAINT))
    figures = [[share(card.gpu, 0), number(card.gpu_gib, "GiB"), number(card.power_w, "W")] for card in cards]
    for count in (3, 2, 1):
        text = " · ".join(" ".join(each[:count]) for each in figures)
        if len(text) <= width - line.cell_len:
            return line.append(text)
    return line.append("".join(_level(card.gpu) for card in cards), BLUE)


def _level(value: float | None) -> str:
    return "?" if value is None else LEVELS[min(int(value * 8), 7)]


def _cells(readings: list[Reading], stages: list[Staged], width: int, cards: list[CardReading]) -> list[Text]:
    room, lines = max(width - 6, 1), []
    for label, name, colour in GAUGES[1:] if width < 100 else GAUGES:
        if name == "gpu" and cards:
            lines.append(_card_line(cards, width))
            continue
        for start in range(0, len(readings), room):
            line = Text.assemble((f"{label:<6}", FAINT))
            for one, stage in zip(readings[start : start + room], stages[start : start + room], strict=True):
                value = getattr(one, name)
                if stage.state is not State.READY:
                    line.append(*(("×", RED) if stage.state is State.DOWN else ("…", YELLOW)))
                else:
                    line.append(_level(value), colour)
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
