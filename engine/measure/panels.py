"""The figures and series of the four main panels."""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from flametune.engine.measure.board import Board, Row
from flametune.engine.measure.events import Tick
from flametune.engine.measure.results import Summary
from flametune.engine.measure.units import number, share, size

SHORTEST_SPAN_S = 30
LONGEST_SPAN_S = 240


@dataclass(frozen=True)
class Panel:
    title: str
    value: Callable[[Summary], float | None]
    # A value's figure and unit.
    show: Callable[[float], tuple[str, str]]
    more_is_better: bool
    # Further lines, the most important first.
    details: Callable[[Summary, Board], list[str]]
    # One point of the plot, from the ticks of the last `smooth_s`, and how to word its top.
    point: Callable[[Sequence[Tick]], float | None]
    scale: Callable[[float], str]
    smooth_s: float = 2
    is_share: bool = False

    def change(self, board: Board, row: Row) -> tuple[float, str] | None:
        """The change from the baseline, as a number and in words."""
        base = board.baseline(row)
        now, before = self.value(row.summary), self.value(base.summary) if base else None
        if base is row or now is None or before is None:
            return None
        if self.is_share:
            return now - before, f"{(now - before) * 100:+.1f} pt"
        if not before:
            figure, unit = self.show(now)
            return now, f"+{figure} {unit.split()[0]}"
        ratio = now / before
        return ratio - 1, f"{ratio:.2f}×" if ratio >= 2 else f"{ratio - 1:+.1%}"

    def series(self, board: Board, points: int) -> tuple[list[float | None], dict[int, str], float]:
        """The plot's values, the keys toggled at some of them, and the seconds that it spans."""
        began = board.t if board.first_traffic is None else board.first_traffic
        span = min(max(board.t - began, SHORTEST_SPAN_S), LONGEST_SPAN_S)
        start, step = max(board.t - span, began), span / points
        ticks = list(board.ticks)
        times = [tick.t for tick in ticks]
        values: list[float | None] = []
        for end in (start + step * (index + 1) for index in range(points)):
            within = ticks[bisect_right(times, max(end - max(step, self.smooth_s), began)) : bisect_right(times, end)]
            values.append(self.point(within) if within and end <= board.t + step else None)
        return (values, {min(int((t - start) / step), points - 1): key for t, key in board.marks if t >= start}, span)


def _ratio(ticks: Sequence[Tick], over: str, under: str) -> float | None:
    total: float = sum(getattr(tick, under) for tick in ticks)
    return sum(getattr(tick, over) for tick in ticks) / total if total else None


def _throughput(burst: Summary, _: Board) -> list[str]:
    goodput = [] if burst.goodput_per_s is None else [f"goodput {number(burst.goodput_per_s)} req/s"]
    rate = f"{number(burst.output_tokens_per_s)} output tok/s"
    return [*goodput, rate, f"{burst.completed:,} requests in {number(burst.seconds)} s"]


def _reuse(burst: Summary, board: Board) -> list[str]:
    cached = "n/a" if burst.cached_tokens is None else f"{burst.cached_tokens:,}"
    return [f"ceiling {share(board.ceiling)}", f"{cached} tokens cached"]


def _input(burst: Summary, _: Board) -> list[str]:
    ratio = burst.input_bytes / burst.wire_bytes if burst.wire_bytes else None
    return [
        f"raw {' '.join(size(burst.input_bytes))}, ratio {number(ratio)}",
        f"packing: {number(burst.compress_ms, 'ms')} of CPU",
    ]


def _pauses(burst: Summary, _: Board) -> list[str]:
    each = " ".join(number(pause) for pause in burst.shard_gc_max_ms[:4])
    return [f"total {number(burst.gc_total_ms, 'ms')}", f"by shard: {each} ms" if each else ""]


THROUGHPUT = Panel(
    "Throughput",
    lambda burst: burst.requests_per_s,
    lambda value: (number(value), "req/s"),
    True,
    _throughput,
    lambda ticks: _ratio(ticks, "started", "seconds"),
    lambda top: f"{number(top)} starts/s",
)
REUSE = Panel(
    "KV reuse",
    lambda burst: burst.reuse,
    lambda value: (f"{value * 100:.1f}", "%"),
    True,
    _reuse,
    lambda ticks: _ratio(ticks, "cached_tokens", "prompt_tokens"),
    lambda top: f"{top:.0%}",
    is_share=True,
)
INPUT = Panel(
    "Input size",
    lambda burst: burst.wire_bytes,
    size,
    False,
    _input,
    lambda ticks: _ratio(ticks, "wire_bytes", "seconds"),
    lambda top: f"{' '.join(size(top))}/s",
)
PAUSE = Panel(
    "GC pause",
    lambda burst: burst.gc_max_ms,
    lambda value: (number(value), "ms max"),
    False,
    _pauses,
    lambda ticks: max(tick.gc_max_ms for tick in ticks),
    lambda top: number(top, "ms"),
    smooth_s=0.6,
)
PANELS = (THROUGHPUT, REUSE, INPUT, PAUSE)
