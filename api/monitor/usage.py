"""What each named key has used. It comes from Redis, so all pods report the same: take the max."""

from collections.abc import Iterator
from dataclasses import dataclass

from prometheus_client.core import CollectorRegistry, CounterMetricFamily, Metric

from api.relay.keyring import Caller
from shared.redis.named_keys import KeyUsage, list_keys
from shared.redis.scripts import Scripts

_COUNTERS = {
    "requests": "Requests and lines of batches that a worker started.",
    "prompt_tokens": "Their prompt tokens, cached ones included.",
    "completion_tokens": "The tokens of their answers.",
}


async def usage_seen_by(caller: Caller, scripts: Scripts) -> list[KeyUsage]:
    return [usage for usage in await list_keys(scripts) if caller.is_admin or usage.key.name == caller.name]


@dataclass(frozen=True)
class KeyMetrics:
    keys: list[KeyUsage]

    def collect(self) -> Iterator[Metric]:
        for name, meaning in _COUNTERS.items():
            family = CounterMetricFamily(f"llamarelay_key_{name}", meaning, labels=["key"])
            for usage in self.keys:
                family.add_metric([usage.key.name], getattr(usage, name))
            yield family


@dataclass(frozen=True)
class SeenBy:
    """A pod's series without those of models that the caller may not use, which are other keys' usage."""

    caller: Caller
    registry: CollectorRegistry

    def collect(self) -> Iterator[Metric]:
        for family in self.registry.collect():
            family.samples = [
                sample
                for sample in family.samples
                if "model" not in sample.labels or self.caller.may_use(sample.labels["model"])
            ]
            yield family
