"""A library's side of the queues: what they ask for, and which library gets to load a model."""

from dataclasses import dataclass
from itertools import chain
from typing import Any

from shared.errors import RelayError
from shared.protocol.orders import Order, Progress
from shared.redis import keys
from shared.redis.background import end_job
from shared.redis.scripts import Scripts

_PAGE = 256


@dataclass(frozen=True)
class Demand:
    waiting: int = 0
    batch_waiting: int = 0
    waited_s: float = 0
    """Of the job whose turn is next."""
    peers: int = 0
    """The other workers that have the model loaded."""
    free_slots: int = 0
    other_offers: int = 0
    """The other libraries that could load it."""
    is_registered: bool = False
    """This and the next three are of the library's own worker."""
    busy: int = 0
    batch_busy: int = 0
    unused_s: float | None = None
    """Since it last claimed a job."""
    keep_alive_s: float | None = None

    @property
    def has_jobs(self) -> bool:
        return bool(self.waiting or self.batch_waiting)


async def read_demand(scripts: Scripts, owner: str, workers: dict[str, str]) -> list[Demand]:
    """`workers` has the id of the library's own worker for each model, or an empty one."""
    return list(map(_demand, await scripts.run("demand", owner, *chain(*workers.items()))))


async def claim_load(scripts: Scripts, owner: str, model: str, peers_seen: int) -> bool:
    """The claim lasts for one lease."""
    return bool(await scripts.run("claim_load", owner, model, peers_seen))


async def release_load(scripts: Scripts, owner: str, model: str) -> None:
    await scripts.run("release_load", owner, model)


async def retire(scripts: Scripts, model: str, worker_id: str) -> None:
    await scripts.run("retire", model, worker_id)


async def withdraw(scripts: Scripts, owner: str, model: str, worker_id: str) -> bool:
    """Returns whether the model is now unknown."""
    return bool(await scripts.run("withdraw", owner, model, worker_id))


async def fail_waiting(scripts: Scripts, model: str, error: RelayError) -> None:
    while job_ids := await scripts.run("unheld", model, _PAGE):
        for job_id in job_ids:
            await end_job(scripts, job_id.decode(), error)


async def send_order(scripts: Scripts, order: Order) -> int:
    """Returns how many libraries got it."""
    return int(await scripts.redis.publish(keys.ORDERS, order.model_dump_json()))


async def report(scripts: Scripts, order_id: str, progress: Progress) -> None:
    await scripts.redis.publish(keys.PROGRESS + order_id, progress.model_dump_json())


def _demand(row: list[Any]) -> Demand:
    waiting, batch_waiting, waited_ms, peers, free_slots, other_offers, *own = row
    is_registered, busy, batch_busy, unused_ms, keep_alive_s = own
    return Demand(
        waiting=waiting,
        batch_waiting=batch_waiting,
        waited_s=waited_ms / 1000,
        peers=peers,
        free_slots=free_slots,
        other_offers=other_offers,
        is_registered=bool(is_registered),
        busy=busy,
        batch_busy=batch_busy,
        unused_s=unused_ms / 1000 if unused_ms >= 0 else None,
        keep_alive_s=float(keep_alive_s) if keep_alive_s else None,
    )
