"""How good a search's result is, and how soon settings are tried."""

import importlib.util
import json
import shlex
import tempfile
from pathlib import Path

from flametune.engine import api
from flametune.engine.experiment.burst import run_burst
from flametune.engine.model.shape import LLAMA_SHAPE, SMALL_MODEL
from flametune.engine.settings.knobs import KNOBS
from harness import BIN, FLAMETUNE, free_port, say, settings, timed

ALL_OFF = {name: knob.off for name, knob in KNOBS.items()} | {"token_budget": 512, "max_seqs": 4}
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


async def search() -> None:
    """The best known settings are the best of the defaults at each token budget, and of the search's own trials."""
    async with api.open_pool(api.load_preset("reuse", {"device": "emulated", "kv_gib": 6})) as pool:
        for name, workload in WORKLOADS.items():
            base = workload | {"kv_gib": 6}
            await pool.rig.use(settings("reuse", base, ALL_OFF))
            found = await pool.search(trials=24)
            known = [
                (await run_burst(pool.rig, settings("reuse", base, {"token_budget": budget}), "known")).requests_per_s
                for budget in (2048, 4096, 8192, 16_384)
            ]
            best = max(known + [trial.score or 0 for trial in found.trials])
            confirmed = found.confirmation.figures["requests_per_s"]
            early = sum(trial.score is None for trial in found.trials)
            say(
                name,
                start=confirmed.a,
                found=confirmed.b,
                best_known=best,
                share=confirmed.b / best,
                ended_early=early,
                mattered=found.mattered,
            )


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
