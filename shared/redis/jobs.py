"""A pod's side of a job: queue it, ask after it, and remove it."""

from dataclasses import astuple, dataclass
from typing import Literal

from shared.protocol.envelope import write_envelope
from shared.protocol.job import Job
from shared.redis.scripts import Scripts

Phase = Literal["waiting", "running", "ended"]
Obstacle = Literal["no_worker", "unlike", "busy"]


@dataclass(frozen=True)
class Affinity:
    """Digests of a conversation, by which a follow-up finds the worker that has its prefix cached."""

    previous: str
    """What the previous turn left, or nothing on a first turn."""
    own: str


@dataclass(frozen=True)
class Limits:
    max_queue: int
    unnamed_keys: int
    """With the named ones, these share the queue: a key below its share is admitted even to a full one."""
    request_cost_ms: float
    """A request's part of its tenant's minute. 0 means no limit."""
    token_cost_ms: float
    """The same for a token."""


@dataclass(frozen=True)
class Spent:
    """A job's tokens, so far."""

    prompt: int = 0
    answer: int = 0


@dataclass(frozen=True)
class Background:
    """Stands in for the pod of a job that has none."""

    keep_s: float
    queue_timeout_s: float


@dataclass(frozen=True)
class Refusal:
    reason: Literal["unknown_model", "queue_full", "tokens", "requests"]
    retry_after_ms: int


@dataclass(frozen=True)
class Progress:
    phase: Phase
    log_length: int


async def enqueue(
    scripts: Scripts, job: Job, owner: str | Background, affinity: Affinity, limits: Limits
) -> Refusal | None:
    """`owner` is the id of the pod with which the job ends."""
    pod, background = ("", owner) if isinstance(owner, Background) else (owner, Background(0, 0))
    verdict, retry_after_ms = await scripts.run(
        "enqueue",
        *(job.id, write_envelope(job), job.model, job.tenant, pod, job.slots),
        *(affinity.previous, affinity.own),
        *astuple(limits),
        *(background.keep_s * 1000, background.queue_timeout_s * 1000),
        job.chat_with_pictures is not None,
    )
    return None if verdict == b"ok" else Refusal(verdict.decode(), retry_after_ms)


async def admit(scripts: Scripts, job: Job, limits: Limits, *, counts: bool) -> Refusal | None:
    """What `enqueue` would say. With `counts`, an admitted job counts as one of its key's requests."""
    verdict, retry_after_ms = await scripts.run("admit", job.model, job.tenant, *astuple(limits), int(counts))
    return None if verdict == b"ok" else Refusal(verdict.decode(), retry_after_ms)


async def probe(scripts: Scripts, job_ids: list[str]) -> list[Progress]:
    return [Progress(phase.decode(), length) for phase, length in await scripts.run("probe", *job_ids)]


async def why_waiting(scripts: Scripts, job_id: str, model: str) -> Obstacle:
    """With "unlike", the model has workers but none of them can finish this job."""
    obstacle: Obstacle = (await scripts.run("why_waiting", job_id, model)).decode()
    return obstacle


async def release(scripts: Scripts, job_id: str, tenant: str, spent: Spent) -> None:
    """Remove a job and its log, which also cancels it, and charge its tokens to the tenant."""
    await scripts.run("release", job_id, tenant, spent.prompt, spent.answer)
