"""What `serve` needs to know of its models to divide the prompt cache's RAM among them."""

from dataclasses import dataclass
from pathlib import Path

from worker.plan.costs import kv_bytes_per_token
from worker.plan.header import read_facts


@dataclass(frozen=True)
class Summary:
    embeds: bool
    weight_bytes: int
    kv_bytes_per_token: int


def facts(path: Path) -> Summary:
    found = read_facts(path)
    return Summary(bool(found.pooling), found.weight_bytes, kv_bytes_per_token(found, "f16"))
