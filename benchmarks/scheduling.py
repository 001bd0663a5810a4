"""The pool against standalone vLLM."""

from flametune.engine import api
from flametune.engine.experiment.burst import run_burst
from flametune.engine.experiment.inspection import inspect_workload
from harness import STANDALONE, Overrides, data_file, rig_for, row, say, settings

WINDOW = STANDALONE | {"pool.vllm": {"cache_aware_admission_window": 256, "cache_aware_admission_threshold": 0}}
MIXED = {"documents": 256, "questions": 1, "document_tokens": 100, "document_tokens_max": 30_000}
UNEVEN = {"documents": 192, "questions": 3, "document_tokens": 3000, "document_tokens_max": 16_000, "popularity": 0.5}
SYSTEM = {"system_tokens": 2000, "documents": 96, "questions": 5}
LIGHT = {"documents": 12, "document_tokens": 4000, "arrival": "poisson", "rate": 8}
MOONCAKE = "mooncake_synthetic_trace.jsonl"


async def study() -> None:
    """The study's two bursts, and the other work on cards with all their KV."""
    async with rig_for(settings("reuse"), settings("reuse", STANDALONE)) as rig:

        async def against_standalone(name: str, change: dict[str, object]) -> float:
            found = await row(rig, name, settings("reuse", change, STANDALONE), settings("reuse", change))
            return found.figures["requests_per_s"].a or 0

        await against_standalone("no-reuse", {"questions": 1})
        capacity = await against_standalone("reuse", {})
        await against_standalone("mixed lengths", MIXED | {"seed": 11})
        await against_standalone("mixed lengths, uniform", MIXED | {"documents": 64, "lengths": "uniform", "seed": 12})
        overload = {"documents": 96, "arrival": "poisson", "rate": round(1.5 * capacity), "ttft_ms": 2000, "seed": 13}
        await against_standalone(f"poisson at {overload['rate']} req/s", overload)
        await against_standalone("light load", LIGHT | {"seed": 14})


async def study_knobs(back_end: Overrides) -> None:
    """What each of the study's knobs is worth on one back end."""
    for step in await api.run(api.load_preset("study", {"device": "emulated"} | back_end)):
        figures = ("requests_per_s", "reuse", "input_bytes", "wire_bytes", "compress_ms", "gc_max_ms", "gc_total_ms")
        say(step.name, **{name: getattr(step, name) for name in figures})
    async with rig_for(settings("reuse", back_end)) as rig:
        await row(rig, "affinity", settings("reuse", back_end, {"affinity": False}), settings("reuse", back_end), 3)
        # Only many requests leave enough objects behind for a full collection.
        for frozen in (False, True):
            bursts = [
                await run_burst(rig, settings("short", back_end, {"gc_freeze": frozen}), "short") for _ in range(5)
            ]
            say(f"short, gc_freeze={frozen}", gc_max_ms=[burst.gc_max_ms for burst in bursts])


async def knobs() -> None:
    """The knobs of the local pool and of standalone, and a setting against itself."""
    await study_knobs({})
    async with rig_for(settings("reuse"), pinned := settings("reuse", STANDALONE)) as rig:
        small = settings("reuse", {"documents": 16})
        await row(rig, "itself", small, small)
        await row(rig, "zlib against prefix", settings("reuse", {"documents": 16, "compression": "zlib"}), small, 2)
        await row(rig, "affinity, standalone", settings("reuse", STANDALONE, {"affinity": False}), pinned, 3)


async def overflow() -> None:
    """Corpora that outgrow the cache."""
    corpora = {"overflow": {}, "uneven": UNEVEN | {"seed": 21}, "system prompt": SYSTEM | {"seed": 22}}
    references = {"standalone": STANDALONE, "window": WINDOW}
    async with rig_for(settings("overflow"), *(settings("overflow", one) for one in references.values())) as rig:
        for corpus, change in corpora.items():
            for name, reference in references.items():
                await row(
                    rig,
                    f"{corpus} against {name}",
                    settings("overflow", change, reference),
                    settings("overflow", change),
                )


async def four_shards() -> None:
    """Another seed, another shape and twice the shards."""
    change = {"shards": 4, "documents": 200, "questions": 4, "document_tokens": 5000, "kv_gib": 12, "seed": 31}
    arms = settings("overflow", change, STANDALONE), settings("overflow", change)
    async with rig_for(*arms) as rig:
        await row(rig, "overflow on four shards", *arms)


async def short() -> None:
    """Short requests, against standalone at its best max_seqs."""
    references = [settings("short", STANDALONE, {"max_seqs_limit": seqs}) for seqs in (64, 256, 1024)]
    async with rig_for(settings("short"), *references) as rig:
        rates = [max([(await run_burst(rig, one, "probe")).requests_per_s for _ in range(2)]) for one in references]
        say("standalone at max_seqs 64, 256 and 1024", requests_per_s=rates)
        await row(rig, "short", references[rates.index(max(rates))], settings("short"))


async def mooncake() -> None:
    """The end of the Mooncake trace. At its own times a pair takes over four minutes."""
    trace = {"file": data_file(MOONCAKE), "max_model_len": 131_072, "ttft_ms": 2000}
    async with rig_for(settings("reuse", trace), settings("reuse", trace, STANDALONE)) as rig:
        last = settings("reuse", trace, {"offset": -200})
        say(
            "last 200 rows",
            predicted=inspect_workload(last).ceiling,
            reported=(await run_burst(rig, last, "last")).reuse,
        )
        for speed, pairs in ((4, 3), (1, 2)):
            timed = trace | {"offset": -500, "arrival": "trace", "speed": speed}
            await row(
                rig, f"mooncake at {speed}x", settings("reuse", timed, STANDALONE), settings("reuse", timed), pairs
            )


async def cpu() -> None:
    """Real tokens and real timings."""
    pool = {"kv_gib": 0.06, "max_model_len": 512}
    shapes = {
        "cpu no-reuse": {"documents": 6, "questions": 1, "document_tokens": 256},
        "cpu reuse": {"documents": 4, "document_tokens": 256},
        "cpu overflow": {"documents": 14, "questions": 3, "document_tokens": 320, "output_tokens": 4},
    }
    async with rig_for(settings("tiny", pool), settings("tiny", pool, STANDALONE)) as rig:
        for name, shape in shapes.items():
            await row(rig, name, settings("tiny", pool, shape, STANDALONE), settings("tiny", pool, shape))
