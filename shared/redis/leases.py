"""A worker's side of a job: claim it, keep its lease, and hand it back."""

from dataclasses import dataclass

from shared.protocol.job import Priority
from shared.protocol.offer import ModelKind
from shared.protocol.stats import WorkerStats
from shared.redis.scripts import Scripts


@dataclass(frozen=True)
class Registration:
    """What stays the same through a worker's life."""

    worker_id: str
    model: str
    digest: str
    """Names the weights. Workers of the first release hand jobs over by this alone."""
    variant: str
    """Names the weights, the template and the family together."""
    context: int
    slots: int
    kind: ModelKind
    sees: bool = False


@dataclass(frozen=True)
class Load:
    taken: dict[Priority, int]
    """How many slots the jobs of each priority take."""
    slotless: int
    """How many jobs the worker holds that take no slot."""
    by_tenant: dict[str, int]
    """How many slots each tenant's interactive jobs take, or wait for."""


@dataclass(frozen=True)
class Room:
    """How much context a job asks for."""

    needs: int = 0
    prefers: int = 0


@dataclass(frozen=True)
class Ceilings:
    """The most that a job can ask for."""

    promised: int
    """The model's context as clients see it. A job that needs it waits for its worker to restart."""
    at_hand: int
    """The largest among the workers that take jobs now."""

    def least_for(self, room: Room) -> int:
        return max(min(room.needs, self.promised), min(room.prefers, self.at_hand))


@dataclass(frozen=True)
class Claim:
    job_id: str
    tenant: str
    priority: Priority
    slots: int
    quarantined: bool
    """The job has lost two workers, so it runs alone: its neighbours must not pay for a third."""
    log_length: int
    is_bound: bool
    """Part of the answer is written, and this worker is like the one that wrote it."""
    ceilings: Ceilings


@dataclass(frozen=True)
class Claims:
    won: list[Claim]
    passed_over: bool
    """A job was left for a better peer, which may not come for it."""
    has_left_jobs: bool


@dataclass(frozen=True)
class Held:
    job_id: str
    token: str
    slots: int
    refund_try: bool


async def claim(
    scripts: Scripts, worker: Registration, load: Load, token: str, *, is_draining: bool, trusts_clock: bool
) -> Claims:
    passed_over, queues_left, promised, at_hand, rows = await scripts.run(
        "claim",
        *(worker.model, worker.worker_id, token, worker.variant, worker.context, worker.slots),
        *(load.taken[Priority.INTERACTIVE], load.taken[Priority.BATCH], load.slotless),
        *(is_draining, trusts_clock, worker.sees),
        *(part for pair in load.by_tenant.items() for part in pair),
    )
    ceilings = Ceilings(promised, at_hand)
    won = [
        Claim(
            job.decode(),
            tenant.decode(),
            Priority(priority),
            slots,
            bool(alone),
            length,
            bool(bound),
            ceilings,
        )
        for job, tenant, alone, priority, slots, length, bound in rows
    ]
    return Claims(won, bool(passed_over), bool(queues_left))


async def heartbeat(
    scripts: Scripts,
    worker: Registration,
    load: Load,
    stats: WorkerStats,
    leases: list[tuple[str, str]],
    *,
    takes_jobs: bool,
    trusts_clock: bool,
) -> list[bool]:
    """Register the worker, renew its leases, given as (job id, token), and requeue dead workers' jobs.

    Returns for each lease whether it is still this worker's.
    """
    kept = await scripts.run(
        "worker_heartbeat",
        *(worker.model, worker.worker_id, worker.digest, worker.variant, worker.context, worker.slots),
        *(load.taken[Priority.INTERACTIVE], load.taken[Priority.BATCH], takes_jobs),
        *(stats.model_dump_json(), worker.kind, trusts_clock, worker.sees),
        *(part for lease in leases for part in lease),
    )
    return list(map(bool, kept))


async def hand_back(scripts: Scripts, job_id: str, token: str, *, refund_try: bool) -> None:
    """Does nothing to a job that has ended or is another worker's."""
    await scripts.run("hand_back", job_id, token, refund_try)


async def pass_on(scripts: Scripts, job_id: str, token: str, room: Room, *, declined_by: str = "") -> None:
    """Hand a started job back for a worker with more room, or for any but the one that declines it."""
    await scripts.run("pass_on", job_id, token, room.needs, room.prefers, declined_by)


async def hand_over(
    scripts: Scripts, worker: Registration, jobs: list[Held], *, only_ask: bool
) -> list[bool]:
    """Hand back the jobs that a peer can finish and has room for. Returns which those are."""
    moves = await scripts.run(
        "hand_over",
        *(worker.model, worker.worker_id, worker.context, only_ask),
        *(part for job in jobs for part in (job.job_id, job.token, job.slots, job.refund_try)),
    )
    return list(map(bool, moves))
