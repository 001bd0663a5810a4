"""`flametune serve` against default vLLM and against best stock, all over HTTP."""

from flametune.engine.experiment.best_stock import TRYING_DRAW, best_of, scores, served, stock_setups, try_stock
from flametune.engine.measure.objectives import OBJECTIVES
from harness import PAIRS, Overrides, data_file, rig_for, row, settings

MIXED = {"documents": 256, "questions": 1, "document_tokens": 100, "document_tokens_max": 30_000, "seed": 11}
UNEVEN = {"documents": 192, "questions": 3, "document_tokens": 3000, "document_tokens_max": 16_000, "popularity": 0.5}
SYSTEM = {"system_tokens": 2000, "documents": 96, "questions": 5}
LIGHT = {"documents": 12, "document_tokens": 4000, "arrival": "poisson", "rate": 8, "seed": 14}
# One and a half times what standalone completes.
OVERLOAD = {"documents": 96, "arrival": "poisson", "rate": 41, "ttft_ms": 2000, "seed": 13}
SHORT = {"documents": 4000, "questions": 1, "document_tokens": 48, "output_tokens": 16}
MOONCAKE = "mooncake_synthetic_trace.jsonl"


async def against_stock(
    preset: str, pool: Overrides, rows: dict[str, tuple[Overrides, str]], pairs: int = PAIRS
) -> None:
    """As `flametune compare --best-stock` does it, but the rows share their engines. Each has its own objective."""
    uses = {name: settings(preset, pool, change) for name, (change, _) in rows.items()}
    objectives = {name: OBJECTIVES[objective] for name, (_, objective) in rows.items()}
    first = next(iter(uses.values()))
    async with rig_for(served(first).settings, *stock_setups(first).values()) as rig:
        tried = dict(zip(uses, await try_stock(rig, list(uses.values())), strict=True))
        best = {name: best_of(tried[name], objectives[name]) for name in uses}
        for winner in dict.fromkeys(best.values()):
            for name in (name for name in uses if best[name] == winner):
                # An endpoint gets its knobs and [slo] as it starts.
                if rig.settings.slo != uses[name].slo:
                    await rig.pools.close()
                arms = stock_setups(uses[name])[winner], served(uses[name]).settings
                await row(
                    rig,
                    name,
                    *arms,
                    pairs,
                    objective=objectives[name].name,
                    first_draw=TRYING_DRAW,
                    default=tried[name]["default vLLM"],
                    best_stock=winner,
                    stock=scores(tried[name], objectives[name]),
                )
            await rig.pools.close()


async def fitting() -> None:
    """Work that fits the cache."""
    rows = {
        "no-reuse": ({"questions": 1}, "throughput"),
        "reuse": ({}, "throughput"),
        "mixed lengths": (MIXED, "ttft_mean"),
        "light load": (LIGHT, "latency_mean"),
        "short": (SHORT, "throughput"),
        "overload": (OVERLOAD, "goodput"),
    }
    await against_stock("reuse", {}, rows)


async def overflow() -> None:
    """Corpora that outgrow the cache."""
    corpora = {"overflow": {}, "uneven": UNEVEN | {"seed": 21}, "system prompt": SYSTEM | {"seed": 22}}
    await against_stock("overflow", {}, {name: (change, "throughput") for name, change in corpora.items()})


async def four_shards() -> None:
    """Another seed, another shape and twice the shards."""
    corpus = {"documents": 200, "questions": 4, "document_tokens": 5000, "seed": 31}
    await against_stock("overflow", {"shards": 4, "kv_gib": 12}, {"overflow on four shards": (corpus, "throughput")})


async def mooncake() -> None:
    """The end of the Mooncake trace, at four times its speed."""
    trace = {"file": data_file(MOONCAKE), "offset": -500, "arrival": "trace", "speed": 4, "ttft_ms": 2000}
    await against_stock("reuse", {"max_model_len": 131_072}, {"mooncake": (trace, "goodput")}, pairs=2)


async def cpu() -> None:
    """Real tokens and real timings."""
    shapes = {
        "cpu reuse": {"documents": 4, "document_tokens": 256},
        "cpu overflow": {"documents": 14, "questions": 3, "document_tokens": 320, "output_tokens": 4},
    }
    pool = {"kv_gib": 0.06, "max_model_len": 512}
    await against_stock("tiny", pool, {name: (shape, "throughput") for name, shape in shapes.items()})
