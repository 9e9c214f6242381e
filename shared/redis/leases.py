"""A worker's side of a job: claim it, keep its lease, and hand it back."""

from dataclasses import dataclass

from shared.protocol.job import Priority
from shared.protocol.stats import WorkerStats
from shared.redis.scripts import Scripts


@dataclass(frozen=True)
class Registration:
    """What stays the same through a worker's life."""

    worker_id: str
    model: str
    digest: str
    context: int
    slots: int
    embeds: bool


@dataclass(frozen=True)
class Load:
    taken: dict[Priority, int]
    """How many slots the jobs of each priority take."""
    slotless: int
    """How many jobs the worker holds that take no slot."""


@dataclass(frozen=True)
class Claim:
    job_id: str
    priority: Priority
    slots: int
    quarantined: bool
    """The job has lost two workers, so it runs alone: its neighbours must not pay for a third."""
    log_length: int


@dataclass(frozen=True)
class Claims:
    won: list[Claim]
    passed_over: bool
    """A job was left for a better peer, which may not come for it."""


@dataclass(frozen=True)
class Renewal:
    kept: list[bool]
    """For each lease, whether it is still this worker's."""
    peer_room: int
    """Free slots on peers that could resume this worker's jobs."""


async def claim(
    scripts: Scripts, worker: Registration, load: Load, token: str, *, trusts_clock: bool
) -> Claims:
    passed_over, rows = await scripts.run(
        "claim",
        *(worker.model, worker.worker_id, token, worker.slots),
        *(load.taken[Priority.INTERACTIVE], load.taken[Priority.BATCH], load.slotless, trusts_clock),
    )
    won = [
        Claim(job_id.decode(), Priority(priority), slots, bool(quarantined), log_length)
        for job_id, quarantined, priority, slots, log_length in rows
    ]
    return Claims(won, bool(passed_over))


async def heartbeat(
    scripts: Scripts,
    worker: Registration,
    load: Load,
    stats: WorkerStats,
    leases: list[tuple[str, str]],
    *,
    takes_jobs: bool,
    trusts_clock: bool,
) -> Renewal:
    """Register the worker, renew its leases, given as (job id, token), and requeue dead workers' jobs."""
    peer_room, kept = await scripts.run(
        "worker_heartbeat",
        *(worker.model, worker.worker_id, worker.digest, worker.context, worker.slots),
        *(load.taken[Priority.INTERACTIVE], load.taken[Priority.BATCH], takes_jobs),
        *(stats.model_dump_json(), worker.embeds, trusts_clock),
        *(part for lease in leases for part in lease),
    )
    return Renewal(list(map(bool, kept)), peer_room)


async def hand_back(scripts: Scripts, job_id: str, token: str, *, refund_try: bool) -> None:
    """Does nothing to a job that has ended or is another worker's."""
    await scripts.run("hand_back", job_id, token, refund_try)
