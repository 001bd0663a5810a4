"""Results as tables and sentences, ready for any output format."""

from dataclasses import dataclass, field
from typing import Any

from flametune.engine.measure.results import Capacity, Comparison, Contrast, Inspection, Search, Spread, Summary
from flametune.engine.measure.units import duration, number, share, size
from flametune.engine.settings.knobs import KNOBS, changes

EMULATED = "EMULATED device: these times come from a model of the card, not from a GPU."
COMPARED = {
    "requests_per_s": "throughput (req/s)",
    "goodput_per_s": "goodput (req/s)",
    "ttft_mean_ms": "first token, mean (ms)",
    "ttft_p99_ms": "first token, p99 (ms)",
    "tpot_mean_ms": "per token, mean (ms)",
    "latency_mean_ms": "latency, mean (ms)",
    "latency_p99_ms": "latency, p99 (ms)",
}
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
    rates = [["step", "done", "req/s", "change", "goodput", "KV reuse", "input", "wire", "GC max"]]
    times = [["step", "first token p50", "p99", "per token p50", "p99", "latency p50", "p99"]]
    for step in steps:
        change = f"{step.requests_per_s / first:.2f}×" if step.clean and first else flag(step) or "n/a"
        rates.append(
            [
                step.name,
                f"{step.completed}/{step.requests}",
                number(step.requests_per_s),
                change,
                number(step.goodput_per_s),
                share(step.reuse),
                " ".join(size(step.input_bytes)),
                " ".join(size(step.wire_bytes)),
                duration(step.gc_max_ms),
            ]
        )
        spreads = (step.ttft_ms, step.tpot_ms, step.latency_ms)
        times.append([step.name, *(duration(value) for spread in spreads for value in (spread.p50, spread.p99))])
    emulated = any(step.emulated for step in steps)
    data = {"device": " and ".join(dict.fromkeys(step.device for step in steps)), "emulated": emulated, "steps": steps}
    warnings = [f"{step.name}: {warning}" for step in steps for warning in step.warnings]
    return Report(data, steps, [rates, times], _coldness(steps), warnings, emulated)


def flag(summary: Summary) -> str:
    """Why a burst stays out of comparisons."""
    return "failed" if summary.failed else "fault" if summary.faults else "mixed" if summary.mixed else ""


def of_comparison(comparison: Comparison) -> Report:
    pairs = [["pair", "first", "A req/s", "B req/s", "B/A"]] + [
        [
            str(count),
            pair.first.upper(),
            number(pair.a.requests_per_s),
            number(pair.b.requests_per_s),
            f"{pair.ratio:.3f}",
        ]
        for count, pair in enumerate(comparison.pairs, 1)
    ]
    figures = [["figure", "A", "B", "B/A", "95% interval", "better"]] + [
        [
            label,
            number(one.a),
            number(one.b),
            "n/a" if one.ratio is None else f"{one.ratio:.3f}",
            _interval(one),
            _better(one),
        ]
        for name, label in COMPARED.items()
        if (one := comparison.figures.get(name))
    ]
    bursts = [burst for pair in comparison.pairs for burst in (pair.a, pair.b)]
    sentences = [f"A: {comparison.a}", f"B: {comparison.b}", *_coldness(bursts), verdict(comparison)]
    if comparison.min_ratio is not None:
        outcome = "FAILED" if comparison.below_min_ratio else "passed"
        sentences.append(
            f"The gate of {comparison.min_ratio:g} {outcome} in the median; "
            f"{comparison.pairs_passed} of {len(comparison.pairs)} pairs reached it."
        )
    return Report(
        comparison, list(comparison.pairs), [pairs, figures], sentences, comparison.warnings, comparison.emulated
    )


def verdict(comparison: Comparison) -> str:
    if len(comparison.pairs) < comparison.planned or comparison.ratio is None:
        return f"No verdict yet: {len(comparison.pairs)} of {comparison.planned} pairs are done."
    main = comparison.figures["requests_per_s"]
    outcome = "unclear" if main.verdict == "unclear" else f"{main.verdict.upper()} is faster"
    return f"Verdict: {outcome}. B has {comparison.ratio:.3f}× A's throughput (interval {_interval(main)})."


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
    tables = [trials, of_comparison(search.confirmation).tables[1]] if search.confirmation else [trials]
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
    table = [["arrivals (req/s)", "met the SLO"]] + [[number(rate), share(met)] for rate, met in capacity.tried]
    sentence = f"{capacity.share:.0%} of requests meet the SLO at up to {number(capacity.requests_per_s)} req/s."
    if capacity.requests_per_s is None:
        sentence = f"At no rate tried did {capacity.share:.0%} of requests meet the SLO; loosen it."
    records = [{"requests_per_s": rate, "met": met} for rate, met in capacity.tried]
    return Report(capacity, records, [table], [sentence], capacity.warnings, capacity.emulated)


def of_inspection(found: Inspection) -> Report:
    def lengths(name: str, spread: Spread) -> list[str]:
        return [name, *(number(value) for value in (spread.mean, spread.p50, spread.p90, spread.p99))]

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
        ["tokens", "mean", "p50", "p90", "p99"],
        lengths("prompt", found.prompt_lengths),
        lengths("output", found.output_lengths),
    ]
    records = [{"kv_gib": gib, "reuse": reuse} for gib, reuse in found.curve]
    return Report(found, records, [facts, spreads], found.advice)


def _interval(contrast: Contrast) -> str:
    return "n/a" if contrast.interval is None else "{:.3f} to {:.3f}".format(*contrast.interval)


def _better(contrast: Contrast) -> str:
    return contrast.verdict if contrast.verdict == "unclear" else contrast.verdict.upper()


def _coldness(bursts: list[Summary]) -> list[str]:
    methods = dict.fromkeys(burst.cold for burst in bursts)
    return [f"Each burst started cold, by {' or '.join(methods)}."] if methods else []
