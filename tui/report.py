"""Results as tables and sentences, ready for any output format."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from flametune.engine.measure.objectives import OBJECTIVES, TIMES
from flametune.engine.measure.results import Capacity, Comparison, Contrast, Inspection, Search, Spread, Summary
from flametune.engine.measure.units import duration, number, share, size
from flametune.engine.settings.knobs import KNOBS, changes

EMULATED = "EMULATED device: these times come from a model of the card, not from a GPU."
STATISTICS = ("mean", "p95", "p99")
Table = list[list[str]]


@dataclass
class Report:
    """`data` is what JSON holds and `records` what CSV does. People get the rest; a table starts with its header."""

    data: Any
    records: list[Any]
    tables: list[Table]
    sentences: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    emulated: bool = False


def of_steps(steps: list[Summary]) -> Report:
    first = next((step.requests_per_s for step in steps if step.clean), 0)
    rates = [["step", "done", "req/s", "change", "out tok/s", "goodput", "KV reuse", "input", "wire", "GC max"]]
    times = [["step", "first token p50", "p95", "p99", "per token p50", "p95", "p99", "latency p50", "p95", "p99"]]
    for step in steps:
        change = f"{step.requests_per_s / first:.2f}×" if step.clean and first else flag(step) or "n/a"
        rates.append(
            [
                step.name,
                f"{step.completed}/{step.requests}",
                number(step.requests_per_s),
                change,
                number(step.output_tokens_per_s),
                number(step.goodput_per_s),
                share(step.reuse),
                " ".join(size(step.input_bytes)),
                " ".join(size(step.wire_bytes)),
                duration(step.gc_max_ms),
            ]
        )
        spreads = (step.ttft_ms, step.tpot_ms, step.latency_ms)
        times.append([step.name, *(cell for spread in spreads for cell in _percentiles(spread))])
    emulated = any(step.emulated for step in steps)
    data = {"device": " and ".join(dict.fromkeys(step.device for step in steps)), "emulated": emulated, "steps": steps}
    warnings = [f"{step.name}: {warning}" for step in steps for warning in step.warnings]
    return Report(data, steps, [rates, times], _coldness(steps), warnings, emulated)


def flag(summary: Summary) -> str:
    """Why a burst stays out of comparisons."""
    return "failed" if summary.failed else "fault" if summary.faults else "mixed" if summary.mixed else ""


def of_comparison(comparison: Comparison) -> Report:
    bursts = [burst for pair in comparison.pairs for burst in (pair.a, pair.b)]
    sentences = [f"A: {comparison.a}", f"B: {comparison.b}", *_coldness(bursts), verdict(comparison)]
    if comparison.min_ratio is not None:
        gate = f"The gate of {comparison.min_ratio:g} {'FAILED' if comparison.below_min_ratio else 'passed'}"
        reached = f"{comparison.pairs_passed} of {len(comparison.pairs)} pairs reached it"
        sentences.append(f"{gate}; {'it needs equal work' if comparison.unequal_work else reached}.")
    return Report(
        data=comparison,
        records=list(comparison.pairs),
        tables=[*stock_tables(comparison), pairs_table(comparison), figures_table(comparison)],
        sentences=sentences,
        warnings=comparison.warnings,
        emulated=comparison.emulated,
    )


def stock_tables(comparison: Comparison) -> list[Table]:
    objective = OBJECTIVES[comparison.objective]
    header = ["stock set-up, one burst each", f"{objective.label} ({objective.unit})"]
    rows = [[name, "failed" if score is None else number(score)] for name, score in comparison.stock.items()]
    return [[header, *rows]] if rows else []


def pairs_table(comparison: Comparison) -> Table:
    objective = OBJECTIVES[comparison.objective]
    rows = [
        ["pair", "first", f"A {objective.unit}", f"B {objective.unit}", "B/A" if objective.more_is_better else "A/B"]
    ]
    for count, pair in enumerate(comparison.pairs, 1):
        a, b = objective.read(pair.a), objective.read(pair.b)
        rows.append([str(count), pair.first.upper(), number(a), number(b), ratio(pair.ratio)])
    return rows


def figures_table(comparison: Comparison, statistics: Sequence[str] = STATISTICS) -> Table:
    """An early first token can be paid for later, so the three times always stand together."""
    judged = comparison.objective.partition("_")[2]
    shown = [statistic for statistic in Spread.__struct_fields__ if statistic in (*statistics, judged)]
    names = ["throughput", "goodput", *(f"{time}_{statistic}" for time in TIMES for statistic in shown)]
    rows = [["figure", "A", "B", "B/A", "95% interval", "better"]]
    for objective in (OBJECTIVES[name] for name in names):
        if one := comparison.figures.get(objective.figure):
            better = "n/a" if comparison.unequal_work else _better(one)
            label = f"{objective.label} ({objective.unit})"
            rows.append([label, number(one.a), number(one.b), ratio(one.ratio), _interval(one.interval), better])
    return rows


def verdict(comparison: Comparison) -> str:
    if comparison.unequal_work:
        return f"No verdict, because the arms did different work: {comparison.unequal_work}."
    if len(comparison.pairs) < comparison.planned:
        return f"No verdict yet: {len(comparison.pairs)} of {comparison.planned} pairs are done."
    objective = OBJECTIVES[comparison.objective]
    outcome = "unclear" if comparison.verdict == "unclear" else f"{comparison.verdict.upper()} is faster"
    if comparison.ratio is None:
        return f"Verdict: {outcome}. There is no ratio, since {objective.name} was zero or could not be read."
    gain = f"B has {comparison.ratio:.3f}× A's {objective.name}"
    if not objective.more_is_better:
        gain = f"By {objective.name}, B is {comparison.ratio:.3f}× as fast as A"
    return f"Verdict: {outcome}. {gain} (interval {_interval(comparison.interval)})."


def ratio(value: float | None) -> str:
    return "n/a" if value is None else f"{value:.3f}"


def of_search(search: Search) -> Report:
    trials = [["trial", search.objective, "req/s", "mean latency"]] + [
        [
            str(trial.number),
            "ended early" if trial.score is None else number(trial.score),
            number(trial.requests_per_s),
            duration(trial.latency_ms),
        ]
        for trial in search.trials
    ]
    tables = [trials, figures_table(search.confirmation)] if search.confirmation else [trials]
    if search.mattered:
        tables.append(
            [["knob", "start", "winner", "lost without it"]]
            + [
                [
                    name,
                    KNOBS[name].show(search.start[name]),
                    KNOBS[name].show(search.tuning[name]),
                    "much (ended early)" if loss is None else share(loss),
                ]
                for name, loss in search.mattered.items()
            ]
        )
    warnings = search.confirmation.warnings if search.confirmation else []
    return Report(search, list(search.trials), tables, [conclusion(search)], warnings, search.emulated)


def conclusion(search: Search) -> str:
    if not search.improved:
        return "No clear gain over the starting point, so the start is kept."
    mattered = [KNOBS[name].label.lower() for name, loss in search.mattered.items() if loss is None or loss > 0.02]
    which = f"What mattered: {', '.join(mattered)}." if mattered else "No single knob is worth over 2%."
    return f"Fresh pairs confirm better {search.objective} with {changes(search.start, search.tuning)}. {which}"


def of_capacity(capacity: Capacity) -> Report:
    table = [["arrivals (req/s)", "met the SLO", "result"]]
    for rate, met in capacity.tried:
        failure = "queue grew" if rate in capacity.growing else "too slow"
        table.append([number(rate), share(met), "held" if capacity.held(rate, met) else failure])
    sentence = (
        f"The pool sustains {number(capacity.requests_per_s, 'req/s')}, "
        f"with {capacity.share:.0%} of requests or more within the SLO."
    )
    if capacity.requests_per_s is None:
        sentence = f"At no rate tried did {capacity.share:.0%} of requests keep meeting the SLO; loosen it."
    records = [{"requests_per_s": rate, "met": met, "held": capacity.held(rate, met)} for rate, met in capacity.tried]
    return Report(capacity, records, [table], [sentence], capacity.warnings, capacity.emulated)


def of_inspection(found: Inspection) -> Report:
    def lengths(name: str, spread: Spread) -> list[str]:
        return [name, *(number(value) for value in (spread.mean, spread.p50, spread.p90, spread.p95, spread.p99))]

    facts = [
        ["requests", "skipped", "arrival", "req/s", "prompt tokens", "reusable", "with this pool"],
        [
            f"{found.requests:,}",
            f"{found.skipped:,}",
            found.arrival,
            number(found.requests_per_s),
            f"{found.prompt_tokens:,}",
            ("about " if found.estimated else "") + share(found.ceiling),
            share(found.pool_reuse),
        ],
    ]
    spreads = [
        ["tokens", "mean", "p50", "p90", "p95", "p99"],
        lengths("prompt", found.prompt_lengths),
        lengths("output", found.output_lengths),
    ]
    records = [{"kv_gib": gib, "reuse": reuse} for gib, reuse in found.curve]
    tables = [facts, spreads]
    if found.fields_taken:
        tables.append([["field", "taken for"], *map(list, found.fields_taken.items())])
    return Report(found, records, tables, [*_of_file(found), *found.advice])


def _of_file(found: Inspection) -> list[str]:
    if not found.format:
        return []
    sentences = [f"Read as {found.format}. Fields left: {', '.join(found.fields_left) or 'none'}."]
    if found.rows_without_request:
        sentences.append(f"{found.rows_without_request:,} rows hold no request to a model.")
    return sentences


def _interval(ends: tuple[float, float] | None) -> str:
    return "n/a" if ends is None else "{:.3f} to {:.3f}".format(*ends)


def _percentiles(spread: Spread) -> list[str]:
    return [duration(spread.p50), duration(spread.p95), duration(spread.p99)]


def _better(contrast: Contrast) -> str:
    return contrast.verdict if contrast.verdict == "unclear" else contrast.verdict.upper()


def _coldness(bursts: list[Summary]) -> list[str]:
    methods = dict.fromkeys(burst.cold for burst in bursts)
    return [f"Each burst started cold, by {' or '.join(methods)}."] if methods else []
