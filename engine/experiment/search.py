"""Searches the live knobs on one running pool, trims the winner to what matters, and confirms it."""

import math
from collections.abc import Callable

from optuna.samplers import BaseSampler, TPESampler

from flametune.engine import clock
from flametune.engine.errors import RunError
from flametune.engine.experiment.checkpoint import Checkpoint
from flametune.engine.experiment.compare import run_pairs
from flametune.engine.experiment.proposer import Proposer
from flametune.engine.experiment.rig import Rig
from flametune.engine.experiment.trials import Trials
from flametune.engine.experiment.trim import trim
from flametune.engine.measure.events import Concluded, Noted, Tried
from flametune.engine.measure.objectives import choose_objective
from flametune.engine.measure.results import Search, Trial
from flametune.engine.settings.knobs import Tuning
from flametune.engine.settings.schema import Settings, Step

RANDOM_TRIALS = 4


async def run_search(
    rig: Rig,
    settings: Settings,
    *,
    objective: str | None = None,
    count: int | None = 24,
    minutes: float | None = None,
    pairs: int = 3,
    deliver: Callable[[Search], None] | None = None,
) -> Search:
    """Leaves the pool on the knobs to keep. Until `deliver` has taken the result, the search can be resumed."""
    trials = Trials(rig, settings, choose_objective(objective, settings))
    pool = await rig.use(settings)
    start = pool.values()
    checkpoint = Checkpoint(settings, trials.objective.name, pool.describe(), rig.tell)
    trials.done = checkpoint.load()
    for trial in trials.done:
        rig.tell(Tried(trial, trials.objective.name))
    if trials.done:
        rig.tell(Noted(f"Resuming the search after trial {len(trials.done)}."))
    winner = await explore(trials, count=count, minutes=minutes, tried=lambda: checkpoint.save(trials.done))
    knobs, mattered = (start, {}) if winner.tuning == start else await trim(trials, winner, start)
    confirmation = None
    if knobs != start:
        # The best of many noisy trials is flattered, so only fresh bursts of other traffic may vouch for it.
        arms = Step("start", trials.settings_with(start)), Step("winner", trials.settings_with(knobs))
        confirmation = await run_pairs(rig, *arms, pairs, objective=trials.objective.name, first_draw=1)
    improved = confirmation is not None and confirmation.verdict == "b"
    found = Search(
        objective=trials.objective.name,
        device=pool.plan.device,
        emulated=pool.plan.emulated,
        start=start,
        tuning=knobs if improved else start,
        improved=improved,
        trials=trials.done,
        confirmation=confirmation,
        mattered=mattered if improved else {},
    )
    await rig.use(trials.settings_with(found.tuning))
    rig.tell(Concluded(search=found))
    if deliver:
        deliver(found)
    checkpoint.remove()
    return found


async def explore(
    trials: Trials,
    *,
    count: int | None,
    minutes: float | None = None,
    sampler: BaseSampler | None = None,
    tried: Callable[[], None] = lambda: None,
) -> Trial:
    """Run trials until there are `count` or the time is up, and return the best. `tried` is called after each."""
    rig = trials.rig
    pool = await rig.use(trials.settings)
    rig.tune(Tuning())
    # A resumed search must not repeat the proposals that it began with. Optuna's seeds have 32 bits.
    seed = (trials.settings.workload.seed + len(trials.done)) % 2**32
    sampler = sampler or TPESampler(seed=seed, n_startup_trials=RANDOM_TRIALS)
    proposer = Proposer(pool, pool.values(), trials.objective, sampler)
    deadline = clock.now() + 60 * (minutes or math.inf)
    while len(trials.done) < (count or math.inf) and (clock.now() < deadline or not trials.done):
        trial = await trials.run_next(proposer.propose(trials.done))
        tried()
        rig.tell(Tried(trial, trials.objective.name))
    if trials.best is None:
        raise RunError(f"No trial finished cleanly with a figure for {trials.objective.name}.")
    return trials.best
