"""Plots in braille cells, each two dots wide and four high."""

import math
from collections.abc import Sequence

from flametune.engine.measure.results import Inspection
from flametune.engine.measure.units import number

BLANK = 0x2800
# The dots of a cell's left and right columns, from the bottom up.
DOTS = ((0x40, 0x04, 0x02, 0x01), (0x80, 0x20, 0x10, 0x08))
FILLED = [[sum(column[:height]) for height in range(5)] for column in DOTS]


def area(values: Sequence[float | None], top: float, rows: int) -> list[str]:
    """Two values to a cell, filled from the bottom. A zero shows as the lowest dot, and a gap as nothing."""
    heights = [0 if value is None else max(round(value / top * 4 * rows), 1) for value in values]
    lines = []
    for floor in range(4 * (rows - 1), -1, -4):
        levels = [min(max(height - floor, 0), 4) for height in heights]
        cells = (FILLED[0][left] | FILLED[1][right] for left, right in zip(levels[::2], levels[1::2], strict=True))
        lines.append("".join(chr(BLANK + cell) if cell else " " for cell in cells))
    return lines


def round_up(value: float) -> float:
    """The top of an axis that holds `value`."""
    if value <= 0:
        return 1
    power = 10.0 ** math.floor(math.log10(value))
    return next(step * power for step in (1, 1.5, 2, 3, 4, 5, 6, 8, 10) if step * power >= value)


def reuse_curve(found: Inspection, rows: int = 8) -> str:
    """Reuse against KV size on a logarithmic axis, with the pool's own size marked."""
    sizes, shares = zip(*found.curve, strict=True)
    width, top = len(sizes) // 2, min(round_up(max(shares)), 1)
    mark = min(range(len(sizes)), key=lambda index: abs(sizes[index] - found.pool_kv_gib)) // 2
    labels = [f"{top:.0%}", *[""] * (rows - 2), "0%"]
    lines = [
        f"{label:>5} │{line[:mark]}┊{line[mark + 1 :]}"
        for label, line in zip(labels, area(shares, top, rows), strict=True)
    ]
    ends = number(sizes[0], "GiB"), number(sizes[-1], "GiB")
    return "\n".join(
        [
            "Reuse against KV size, for one cache in arrival order",
            *lines,
            f"      └{'─' * mark}┬{'─' * (width - mark - 1)}",
            f"       {ends[0]}{ends[1]:>{width - len(ends[0])}}",
            f"       {' ' * mark}▲ this pool: {number(found.pool_kv_gib, 'GiB')}",
        ]
    )
