"""Folds the event stream into what a screen shows, live or replayed."""

from collections import deque
from dataclasses import dataclass

from flametune.engine.measure import events
from flametune.engine.measure.events import AnyEvent, Began, Loaded, Planned, Staged, State, Tick
from flametune.engine.measure.objectives import OBJECTIVES
from flametune.engine.measure.results import Capacity, Comparison, Search, Summary, Trial
from flametune.engine.settings.knobs import KNOBS, Value, changes

KEPT_TICKS = 600
KEPT_ROWS = 2000


@dataclass(frozen=True)
class Row:
    number: int
    summary: Summary
    # The step's name, or else the knobs that differ from the row before.
    label: str


class Board:
    def __init__(self) -> None:
        self.t = 0.0
        self.loaded: Loaded | None = None
        self.pool: Planned | None = None
        self.run = Staged("starting")
        self.stages: dict[int, Staged] = {}
        self.tuning: dict[str, Value] = {}
        self._clear()

    def _clear(self) -> None:
        self.burst: Began | None = None
        # The name of the last step that was played.
        self.step = ""
        self.finished = self.bursts = 0
        self.ceiling: float | None = None
        self.ticks: deque[Tick] = deque(maxlen=KEPT_TICKS)
        # When a knob changed, and its key.
        self.marks: deque[tuple[float, str]] = deque(maxlen=KEPT_TICKS)
        self.rows: deque[Row] = deque(maxlen=KEPT_ROWS)
        self.latest: Row | None = None
        self.baselines: dict[str, Row] = {}
        self.comparison: Comparison | None = None
        self.trials: list[Trial] = []
        self.objective = ""
        self.search: Search | None = None
        self.capacity: Capacity | None = None
        self.first_traffic: float | None = None

    def fold(self, event: AnyEvent) -> None:
        self.t = max(self.t, event.t)
        match event:
            case Tick():
                self.ticks.append(event)
                self.finished += event.finished
            case Loaded():
                self.loaded = event
                self._clear()
            case Planned():
                self.pool, self.stages = event, {} if event.kv_tokens is None else self.stages
            case Staged(shard=None):
                self.run, self.burst = event, None
                if event.state is State.SERVING:
                    self.first_traffic = event.t
            case Staged(shard=int(shard)):
                self.stages[shard] = event
            case events.Tuned(tuning):
                changed = [name for name in KNOBS if self.tuning and self.tuning.get(name) != tuning.get(name)]
                if changed and self.first_traffic is not None:
                    self.marks.append((event.t, KNOBS[changed[0]].key if len(changed) == 1 else "*"))
                self.tuning = tuning
            case Began():
                self.burst, self.finished, self.ceiling = event, 0, event.ceiling
                self.run = Staged("", state=State.MEASURING)
                self.bursts += 1
                self.step = event.name or self.step
                self.first_traffic = self.first_traffic or event.t
            case events.Measured(summary):
                self._add(summary)
            case events.Compared(comparison):
                self.comparison = comparison
            case events.Tried(trial, objective):
                self.trials = [*self.trials[: trial.number - 1], trial]
                self.objective, self.search = objective, None
            case events.Concluded(search, capacity):
                self.search, self.capacity = search, capacity
            case events.Stopped():
                self.run, self.burst = Staged("stopped", state=State.STOPPED), None

    @property
    def best_trial(self) -> Trial | None:
        return OBJECTIVES[self.objective].best(self.trials) if self.trials else None

    def baseline(self, row: Row) -> Row | None:
        """What `row` is compared with. Mixed and faulty rows are compared with nothing."""
        return self.baselines.get(row.summary.kind) if row.summary.clean else None

    def set_baseline(self, row: Row) -> None:
        if row.summary.clean:
            self.baselines[row.summary.kind] = row

    def _add(self, summary: Summary) -> None:
        before = self.rows[-1] if self.rows else None
        changed = changes(before.summary.tuning, summary.tuning) if before else ""
        repeats = before and summary.kind == "window" and before.summary.name == summary.name
        row = Row(
            before.number + 1 if before else 1,
            summary,
            changed if repeats else summary.name or changed or ("" if before else "start"),
        )
        self.rows.append(row)
        if summary.clean and summary.completed:
            self.baselines.setdefault(summary.kind, row)
        if summary.clean or not (self.latest and self.latest.summary.clean):
            self.latest = row
