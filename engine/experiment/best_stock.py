"""Finds the best that stock vLLM does on the same cards, and compares `flametune serve` with it over HTTP."""

from collections.abc import Sequence

from msgspec import structs

from flametune.engine.errors import InputError, RunError
from flametune.engine.experiment.burst import run_burst
from flametune.engine.experiment.compare import run_pairs
from flametune.engine.experiment.rig import Rig
from flametune.engine.measure.events import Compared, Noted
from flametune.engine.measure.objectives import Objective, choose_objective
from flametune.engine.measure.results import Comparison, Summary
from flametune.engine.pool.backends.smg import SmgBackend
from flametune.engine.pool.backends.vllm_router import VllmRouterBackend
from flametune.engine.settings.overrides import override
from flametune.engine.settings.schema import Settings, Step

WINDOW = {"cache_aware_admission_window": 256, "cache_aware_admission_threshold": 0}
# Other traffic than the pairs get, so that a lucky burst does not count twice.
TRYING_DRAW = 1000

# One burst of each stock set-up, by its name.
Tried = dict[str, Summary]


def stock_setups(settings: Settings) -> dict[str, Settings]:
    """Each has the preset's own engine settings. Routers take part where they are installed."""
    changes: dict[str, dict[str, object]] = {
        "default vLLM": {"backend": "default"},
        "standalone": {"backend": "standalone"},
        "standalone with the admission window": {"backend": "standalone", "pool.vllm": WINDOW},
    }
    if SmgBackend.find():
        changes["SMG"] = {"backend": "smg"}
    if VllmRouterBackend.find():
        changes["vllm-router"] = {"backend": "vllm_router"}
    return {
        name: override(settings, {"scheduler": None, "affinity": True, **change}) for name, change in changes.items()
    }


def served(settings: Settings) -> Step:
    if settings.pool.backend != "local":
        raise InputError("--best-stock compares on this machine's cards, so it needs pool.backend=local.")
    return Step("flametune serve", override(settings, {"backend": "served", "scheduler": None}))


async def try_stock(rig: Rig, uses: Sequence[Settings]) -> list[Tried]:
    """Run each of `uses`, which share their pool settings, on every set-up. One set-up runs at a time."""
    tried: list[Tried] = [{} for _ in uses]
    for name in stock_setups(uses[0]):
        try:
            for settings, bursts in zip(uses, tried, strict=True):
                bursts[name] = await run_burst(rig, stock_setups(settings)[name], name, draw=TRYING_DRAW)
        except RunError as error:
            if name == "standalone":
                raise
            rig.tell(Noted(f"{name} is left out, since it failed.", problem=True, detail=str(error)))
        await rig.pools.close()
    return tried


def scores(tried: Tried, objective: Objective) -> dict[str, float | None]:
    """A set-up that lost requests has none."""
    return {name: None if burst.failed else objective.read(burst) for name, burst in tried.items()}


def best_of(tried: Tried, objective: Objective) -> str:
    scored = {name: score for name, score in scores(tried, objective).items() if score is not None}
    if not scored:
        raise RunError("No stock set-up completed the workload, so there is nothing to compare with.")
    return (max if objective.more_is_better else min)(scored, key=scored.__getitem__)


async def compare_with_stock(
    rig: Rig, settings: Settings, pairs: int, min_ratio: float | None = None, objective: str | None = None
) -> Comparison:
    judged_by, ours, setups = choose_objective(objective, settings), served(settings), stock_setups(settings)
    await rig.check([ours.settings, *setups.values()])
    [tried] = await try_stock(rig, [settings])
    best = best_of(tried, judged_by)
    found = await run_pairs(rig, Step(f"best stock, {best}", setups[best]), ours, pairs, min_ratio, objective=objective)
    found = structs.replace(found, stock=scores(tried, judged_by))
    rig.tell(Compared(found))
    return found
