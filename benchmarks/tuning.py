"""How good the results of a search and of `--capacity` are, and how soon settings are tried."""

import contextlib
import importlib.util
import json
import shlex
import tempfile
from collections import Counter
from pathlib import Path

from optuna.samplers import RandomSampler

from flametune.engine.experiment.burst import run_burst
from flametune.engine.experiment.capacity import find_capacity
from flametune.engine.experiment.compare import run_pairs
from flametune.engine.experiment.rig import Rig
from flametune.engine.experiment.search import explore
from flametune.engine.experiment.trials import Trials
from flametune.engine.measure.events import AnyEvent, Measured
from flametune.engine.measure.meter import meets
from flametune.engine.measure.objectives import OBJECTIVES
from flametune.engine.measure.settling import SHARE
from flametune.engine.model.shape import LLAMA_SHAPE, SMALL_MODEL
from flametune.engine.pool.flight import Flight
from flametune.engine.pool.stock import free_port
from flametune.engine.settings.overrides import override
from flametune.engine.settings.schema import Settings, Step
from harness import BIN, FLAMETUNE, rig_for, say, settings, timed

WORKLOADS = {
    "overflow": {"documents": 40, "document_tokens": 4000, "output_tokens": 16, "seed": 41},
    "mixed lengths": {
        "documents": 80,
        "questions": 1,
        "document_tokens": 100,
        "document_tokens_max": 12_000,
        "output_tokens": 16,
        "seed": 42,
    },
    "short": {"documents": 600, "questions": 1, "document_tokens": 200, "output_tokens": 8, "seed": 43},
}
# On two H100s, each of these keeps the cards busy long before the host.
CAPACITY_WORKLOADS = {
    "short and decode-heavy": {
        "documents": 64,
        "document_tokens": 100,
        "output_tokens": 128,
        "max_seqs": 48,
        "ttft_ms": 200,
    },
    "prefill": {"documents": 128, "document_tokens": 600, "output_tokens": 8, "ttft_ms": 300},
    "shared documents": {"documents": 32, "questions": 4, "document_tokens": 2000, "output_tokens": 8, "ttft_ms": 400},
}
TRIALS = 24


async def search() -> None:
    """The tuner's best trial against its first, which is the defaults, and against the best of as many random ones."""
    throughput = OBJECTIVES["throughput"]
    uses = {name: settings("reuse", workload, {"kv_gib": 6}) for name, workload in WORKLOADS.items()}
    async with rig_for(*uses.values()) as rig:
        for name, used in uses.items():
            ours, random = Trials(rig, used, throughput), Trials(rig, used, throughput)
            winner = await explore(ours, count=TRIALS)
            lucky = await explore(random, count=TRIALS, sampler=RandomSampler(used.workload.seed))
            gains = {}
            for rival, trial in (("over_first_trial", ours.done[0]), ("over_random_search", lucky)):
                arms = (Step(rival, ours.settings_with(one.tuning)) for one in (trial, winner))
                found = await run_pairs(rig, *arms, pairs=3, first_draw=1)
                gains[rival] = {"ratio": found.ratio, "interval": found.interval, "verdict": found.verdict}
            early = sum(trial.score is None for trial in ours.done)
            say(name, emulated=True, trials=TRIALS, best_trial=winner.number, ended_early=early, **gains)


async def capacity() -> None:
    """A plain Poisson run, ten times as long as a probe that held, must sustain the rate and not 1.1 times it."""
    # Without shuffling, more documents give a longer workload with the same reuse.
    shared = {"profile": "h100", "questions": 1, "shuffle": False}
    uses = {name: settings("reuse", shared, workload) for name, workload in CAPACITY_WORKLOADS.items()}
    events: list[AnyEvent] = []
    async with Rig(list(uses.values()), events.append) as rig:
        for name, used in uses.items():
            found = await find_capacity(rig, used)
            if found.requests_per_s is None:
                say(name, emulated=True, requests_per_s=None, tried=found.tried, on_target=False)
                continue
            bursts = [
                event.summary for event in events if isinstance(event, Measured) and event.summary.kind == "burst"
            ]
            probes = zip(bursts[-len(found.tried) :], found.tried, strict=True)
            shortest = min(probe.requests for probe, tried in probes if found.held(*tried))
            documents = 10 * shortest // used.workload.questions
            longer = override(used, {"documents": documents, "arrival": "poisson", "seed": used.workload.seed + 1})
            at_rate = await _share_met(rig, longer, found.requests_per_s)
            above = await _share_met(rig, longer, 1.1 * found.requests_per_s)
            say(
                name,
                emulated=True,
                requests_per_s=found.requests_per_s,
                long_run_requests=documents * used.workload.questions,
                met_at_rate=at_rate,
                met_at_1_1_times=above,
                on_target=above < found.share <= at_rate,
                tried=found.tried,
                warnings=found.warnings,
            )


class Decided(Exception):
    """So many requests have missed the SLO that the rest of the run cannot make up for them."""


async def _share_met(rig: Rig, used: Settings, rate: float) -> float:
    """A run that cannot reach the share any more ends there, with the share that it had so far."""
    allowed = (1 - SHARE) * (await rig.workloads.get(used)).runnable
    met: Counter[bool] = Counter()

    def count(_: str, flight: Flight) -> None:
        met[meets(flight.outcome, used.slo)] += 1
        if met[False] > allowed:
            raise Decided

    rig.outputs = count
    with contextlib.suppress(Decided):
        await run_burst(rig, used, "long run", rate=rate)
    rig.outputs = None
    return round(met[True] / met.total(), 4)


async def sweep() -> None:
    """Eight settings, one burst of the same 200 requests each, from the command to its exit."""
    if not importlib.util.find_spec("pandas"):
        raise FileNotFoundError("vllm bench reads its dataset with pandas, which is not installed")
    grid = [(budget, seqs) for budget in (1024, 2048, 8192, 16_384) for seqs in (64, 256)]
    with tempfile.TemporaryDirectory() as name:
        folder, port = Path(name), free_port()
        prompts = (
            json.dumps({"prompt": f"{number} " + "the cat sat on it " * 100, "output_tokens": 16})
            for number in range(200)
        )
        (folder / "prompts.jsonl").write_text("\n".join(prompts))
        steps = "".join(
            f"[[step]]\ntuning = {{ token_budget = {budget}, max_seqs = {seqs} }}\n" for budget, seqs in grid
        )
        (folder / "grid.toml").write_text(
            f'[pool]\ndevice = "emulated"\nshards = 1\n[workload]\nfile = "prompts.jsonl"\n{steps}'
        )
        ours, _ = await timed(FLAMETUNE, "run", str(folder / "grid.toml"))
        (folder / "grid.json").write_text(
            json.dumps([{"max_num_batched_tokens": budget, "max_num_seqs": seqs} for budget, seqs in grid])
        )
        shared = [f"--tokenizer={SMALL_MODEL}", "--host=127.0.0.1", f"--port={port}"]
        serve = ["vllm", "serve", LLAMA_SHAPE, "--enforce-eager", "--max-model-len=32768", *shared]
        bench = [
            "vllm",
            "bench",
            "serve",
            f"--model={LLAMA_SHAPE}",
            *shared,
            "--dataset-name=custom",
            "--skip-chat-template",
        ]
        bench += [
            f"--dataset-path={folder}/prompts.jsonl",
            "--num-prompts=200",
            "--custom-output-len=16",
            "--temperature=0",
        ]
        theirs, _ = await timed(
            str(BIN / "vllm"), "bench", "sweep", "serve", "--serve-cmd", shlex.join(serve),
            "--bench-cmd", shlex.join(bench),
            "--serve-params", str(folder / "grid.json"), "--num-runs=1", "--output-dir", str(folder / "results"),
        )  # fmt: skip
    say("sweep", settings=len(grid), flametune_s=ours, vllm_bench_sweep_s=theirs, ratio=theirs / ours)
