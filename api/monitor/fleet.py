"""The fleet's series. They come from Redis, so all pods report the same: take the max, not the sum."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from shared.protocol.stats import WorkerStats
from shared.redis.fleet import ModelStatus, WorkerStatus

_PREFIX = "llamarelay_fleet_"

_OF_MODEL: list[tuple[str, str, Callable[[ModelStatus], int]]] = [
    ("waiting_jobs", "Jobs in the queue.", lambda model: model.waiting),
    ("running_jobs", "Jobs that a worker holds.", lambda model: model.running),
    ("batch_waiting_jobs", "Lines of batches in the queue.", lambda model: model.batch_waiting),
    ("batch_running_jobs", "Lines of batches that a worker holds.", lambda model: model.batch_running),
    ("workers", "Living workers, draining ones included.", lambda model: len(model.workers)),
]
_OF_WORKER: list[tuple[str, str, Callable[[WorkerStatus], int]]] = [
    ("slots", "How many choices it can run at once.", lambda worker: worker.slots),
    ("busy_slots", "Slots in use.", lambda worker: worker.busy),
    ("draining", "1 once it has been told to stop.", lambda worker: worker.draining),
    ("kv_tokens", "The size of its KV pool.", lambda worker: worker.stats.kv_tokens),
    ("kv_used_tokens", "The part of the pool in use.", lambda worker: worker.stats.kv_used_tokens),
    (
        "generated_tokens_total",
        "Tokens that it has made.",
        lambda worker: worker.stats.generated_tokens_total,
    ),
    ("preemptions_total", "Sequences paused for lack of KV.", lambda worker: worker.stats.preemptions_total),
    ("prefilled_tokens_total", "Prompt tokens computed.", lambda worker: worker.stats.prefilled_tokens_total),
    (
        "cache_pool_tokens",
        "Tokens in its KV pool, running and cached.",
        lambda worker: worker.stats.pool_tokens,
    ),
]
_OF_TIER: list[tuple[str, str, Callable[[WorkerStats], dict[str, int]]]] = [
    (
        "cache_hit_tokens_total",
        "Tokens that came from each tier of the prompt cache.",
        lambda stats: {
            "pool": stats.pool_hit_tokens_total,
            "ram": stats.ram_hit_tokens_total,
            "disk": stats.disk_hit_tokens_total,
        },
    ),
    (
        "cache_bytes",
        "The size of each tier.",
        lambda stats: {"ram": stats.ram_bytes, "disk": stats.disk_bytes},
    ),
    (
        "cache_limit_bytes",
        "Each tier's limit.",
        lambda stats: {"ram": stats.ram_limit_bytes, "disk": stats.disk_limit_bytes},
    ),
]
_OF_SOURCE: list[tuple[str, str, Callable[[WorkerStats], dict[str, int]]]] = [
    ("draft_tokens_total", "Guessed tokens that were checked.", lambda stats: stats.draft_tokens_total),
    ("draft_hit_tokens_total", "Guessed tokens that were right.", lambda stats: stats.draft_hit_tokens_total),
]


@dataclass(frozen=True)
class FleetMetrics:
    models: list[ModelStatus] | None
    """None if Redis did not answer."""

    def collect(self) -> Iterator[Metric]:
        yield GaugeMetricFamily(
            "llamarelay_redis_up", "1 if this pod reaches Redis.", self.models is not None
        )
        models = self.models or []
        for name, meaning, of_model in _OF_MODEL:
            gauge = GaugeMetricFamily(_PREFIX + name, meaning, labels=["model"])
            for model in models:
                gauge.add_metric([model.name], of_model(model))
            yield gauge
        workers = [(model.name, worker) for model in models for worker in model.workers]
        for name, meaning, of_worker in _OF_WORKER:
            family = _family(name, meaning, ["model", "worker"])
            for model_name, worker in workers:
                family.add_metric([model_name, worker.id], of_worker(worker))
            yield family
        for label, series in (("tier", _OF_TIER), ("source", _OF_SOURCE)):
            for name, meaning, by_label in series:
                family = _family(name, meaning, ["model", "worker", label])
                for model_name, worker in workers:
                    for kind, value in by_label(worker.stats).items():
                        family.add_metric([model_name, worker.id, kind], value)
                yield family


def _family(name: str, meaning: str, labels: list[str]) -> CounterMetricFamily | GaugeMetricFamily:
    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    return kind(_PREFIX + name, meaning, labels=labels)
