"""What a workload holds, and what that means for the knobs, with no engine."""

import functools
from dataclasses import replace

import numpy as np

from flametune.engine.devices.plugin.profiles import CPU_KV_BYTES
from flametune.engine.measure.meter import spread
from flametune.engine.measure.results import Inspection
from flametune.engine.model.shape import GIB, LLAMA, LLAMA_SHAPE, SMALL_MODEL
from flametune.engine.pool.plan import imagine_plan
from flametune.engine.settings.schema import Settings
from flametune.engine.workload.source import Workload

CURVE_POINTS = 120


def inspect_workload(settings: Settings) -> Inspection:
    pool = settings.pool
    plan, card = imagine_plan(pool)
    if plan.model == LLAMA and not pool.model:
        # No weights are loaded here, so the default model needs no account.
        plan = replace(plan, model=LLAMA_SHAPE, tokenizer=pool.tokenizer or SMALL_MODEL)
    plan = plan.with_shape()
    assert plan.shape
    load = Workload(
        settings.workload, plan.context, plan.vocabulary, functools.cache(plan.load_tokenizer), plan.kv_block
    )
    width = 4 if plan.device == "cpu" else 1 if str(pool.vllm.get("kv_cache_dtype")).startswith("fp8") else 2
    token_gib = max(plan.shape.kv_values, 1) * width / GIB
    left = CPU_KV_BYTES if plan.device == "cpu" else max(card.kv_bytes(plan.shape, plan.cards) * plan.cards, GIB)
    pool_gib = plan.shards * (pool.kv_gib or left / GIB)

    def reuse_at(gib: float) -> float:
        fitting = int(np.searchsorted(load.cache_sizes, gib / token_gib, side="right"))
        return round(int(load.reused[fitting - 1]) / load.prompt_tokens, 4) if fitting else 0.0

    enough_gib = 0.0
    if load.reusable_tokens:
        enough_gib = int(load.cache_sizes[np.searchsorted(load.reused, 0.95 * load.reusable_tokens)]) * token_gib
    sizes = np.geomspace(pool_gib / 32, max(2 * pool_gib, 2 * enough_gib), CURVE_POINTS)
    runs = np.array(load.lengths) > 0
    span = max(load.times) - min(load.times) if len(load.times) == len(load.lengths) else 0
    rate = (len(load.times) - 1) / span * load.settings.speed if span else None
    found = Inspection(
        requests=len(load.lengths),
        skipped=load.skipped,
        context=plan.context,
        prompt_tokens=load.prompt_tokens,
        reusable_tokens=load.reusable_tokens,
        estimated=load.estimated,
        prompt_lengths=spread(np.array(load.lengths)[runs]),
        output_lengths=spread(np.array(load.outputs)[runs]),
        arrival=load.settings.arrival,
        requests_per_s=load.settings.rate if load.settings.arrival == "poisson" else rate,
        pool_kv_gib=round(pool_gib, 2),
        pool_reuse=reuse_at(pool_gib),
        curve=[(round(float(size), 3), reuse_at(size)) for size in sizes],
    )
    if file := load.file:
        found.format, found.rows_without_request = file.format, file.rows_without_request
        found.fields_taken, found.fields_left = file.fields_taken(), file.fields_left()
    found.advice = _advise(found, load.prefixes_known, enough_gib)
    return found


def _advise(found: Inspection, prefixes_known: bool, enough_gib: float) -> list[str]:
    advice, ceiling, lengths = [], found.ceiling, found.prompt_lengths
    if found.skipped:
        advice.append(
            f"{found.skipped:,} requests are empty or do not fit a context of {found.context:,} tokens, and would be "
            "SKIPPED. Raise pool.max_model_len to run them."
        )
    if found.skipped == found.requests:
        return advice
    if not prefixes_known:
        advice.append("This trace says nothing about prefixes, so it cannot show whether affinity would help.")
    elif ceiling < 0.05:
        advice.append(f"Affinity cannot help much: {ceiling:.1%} of the prompt tokens repeat an earlier prefix.")
    else:
        advice.append(
            f"Affinity can help: {ceiling:.1%} of the prompt tokens repeat an earlier prefix. "
            "A prefix that nearly all share is soon on every shard without it."
        )
        if found.pool_reuse < 0.9 * ceiling:
            advice.append(
                f"The prefixes outgrow the pool's {found.pool_kv_gib:,.0f} GiB of KV, which keeps "
                f"{found.pool_reuse:.1%} in arrival order; about {enough_gib:,.0f} GiB would keep nearly all. "
                'When requests queue, order = "cache" wins reuse back.'
            )
        else:
            advice.append("The pool's KV is large enough for that reuse; more would add little.")
    if (lengths.p90 or 0) > 3 * (lengths.p50 or 0):
        advice.append(
            'Prompt lengths vary widely, so under load order = "cache" brings first tokens sooner on average.'
        )
    return advice
