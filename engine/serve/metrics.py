"""The Prometheus view of the served traffic and the shards."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest

from flametune.engine.measure.events import Reading
from flametune.engine.measure.meter import Outcome
from flametune.engine.pool.pool import Pool

BUCKETS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300)


class Metrics:
    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        registry = self._registry = CollectorRegistry()
        self._requests = Counter("flametune_requests", "Requests that ended.", ["outcome"], registry=registry)
        self._tokens = Counter("flametune_tokens", "Tokens of completed requests.", ["kind"], registry=registry)
        self._ttft = Histogram("flametune_ttft_seconds", "Time to first token.", buckets=BUCKETS, registry=registry)
        self._latency = Histogram(
            "flametune_latency_seconds", "Time to last token.", buckets=BUCKETS, registry=registry
        )
        self._shards = Gauge("flametune_shard", "Each shard's readings.", ["shard", "reading"], registry=registry)
        backlog = Gauge("flametune_backlog", "Requests that no shard has yet.", registry=registry)
        backlog.set_function(lambda: pool.backlog)
        Gauge("flametune_emulated", "1 if these figures are from the emulated device.", registry=registry).set(
            pool.plan.emulated
        )

    def add(self, outcome: Outcome) -> None:
        self._requests.labels("rejected" if outcome.rejected else "failed" if outcome.error else "completed").inc()
        if not outcome.error:
            self._ttft.observe((outcome.first or outcome.ended) - outcome.due)
            self._latency.observe(outcome.ended - outcome.due)
            for kind in ("prompt", "cached", "output"):
                self._tokens.labels(kind).inc(getattr(outcome, f"{kind}_tokens") or 0)

    def render(self) -> bytes:
        self._shards.clear()
        for index, reading in enumerate(self._pool.readings()):
            for name in Reading.__struct_fields__:
                if isinstance(value := getattr(reading, name), int | float):
                    self._shards.labels(index, name).set(value)
        return generate_latest(self._registry)
