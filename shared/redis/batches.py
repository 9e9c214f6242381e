"""Batches. A pod leases one step of a batch at a time, and the lease's token fences the step's writes."""

from dataclasses import dataclass
from typing import Self

from shared.protocol.envelope import write_envelope
from shared.protocol.events import Usage
from shared.protocol.job import Job, Priority
from shared.redis import keys
from shared.redis.files import Quota, StoredItem, Verdict, decode_verdict
from shared.redis.scripts import Argument, Scripts


@dataclass(frozen=True)
class BatchLease:
    name: str
    token: str
    lost_steps: int = 0
    """How many pods in a row have died in this step."""

    @property
    def tenant(self) -> str:
        return self.name.partition(":")[0]

    def draft(self, kind: str) -> str:
        """The name of the batch's output or error file until the batch ends."""
        return f"{self.name}:{kind}"


@dataclass(frozen=True)
class Pending:
    """A line that is a job now. From this record any pod can render the job's result, or submit it again."""

    job_id: str
    created: int
    number: int
    data: bytes

    def encode(self) -> bytes:
        return b"%d %d %b" % (self.created, self.number, self.data)

    @classmethod
    def decode(cls, job_id: bytes, stored: bytes) -> Self:
        created, number, data = stored.split(b" ", 2)
        return cls(job_id.decode(), int(created), int(number), data)


@dataclass(frozen=True)
class Survey:
    window: int
    """How many lines may be pending."""
    pending: int
    room_bytes: int
    """Below 0 if the tenant is past its quota."""
    due: list[Pending]
    """Some of the pending lines whose jobs have ended or, if the batch is ending, of any."""


@dataclass(frozen=True)
class ResultFile:
    draft: str
    name: str
    record: str


class Changes:
    """The writes of one step, which `step_batch` applies in order."""

    def __init__(self) -> None:
        self.arguments: list[Argument] = []

    def submit(self, job: Job, line: Pending) -> None:
        has_pictures = job.chat_with_pictures is not None
        self.arguments += ["submit", job.id, line.encode(), write_envelope(job), job.slots, has_pictures]

    def settle(self, line: Pending) -> None:
        self.arguments += ["settle", line.job_id]

    def spend(self, usage: Usage) -> None:
        self.arguments += ["spend", usage.prompt_tokens, usage.completion_tokens]

    def reserve(self, size: int) -> None:
        """Count so many bytes against the quota until the batch ends."""
        self.arguments += ["reserve", size]

    def write(self, draft: str, chunk: bytes) -> None:
        self.arguments += ["write", draft, chunk]


async def create_batch(
    scripts: Scripts, name: str, *, input_name: str, version: int, record: str, ttl_s: int, quota: Quota
) -> Verdict:
    reply = await scripts.run_with_retry(
        "create_batch", name, input_name, version, record, ttl_s * 1000, *quota
    )
    return decode_verdict(reply)


async def cancel_batch(scripts: Scripts, name: str, cancelling_at: int) -> None:
    await scripts.run("cancel_batch", name, cancelling_at)


async def take_batch(
    scripts: Scripts, token: str, longest_wait_s: float, last: BatchLease | None
) -> tuple[BatchLease, StoredItem] | float:
    """Lease the batch that has been due longest. If none is due, returns the seconds to wait."""
    given_up = (last.name, last.token) if last else ("", "")
    reply = await scripts.run("take_batch", token, longest_wait_s * 1000, *given_up)
    if isinstance(reply, int):
        return reply / 1000
    name, row, lost_steps = reply
    return BatchLease(name.decode(), token, lost_steps), StoredItem.decode(row)


async def renew_batch(scripts: Scripts, lease: BatchLease) -> None:
    await scripts.run("renew_batch", lease.name, lease.token)


async def leave_batch(scripts: Scripts, lease: BatchLease) -> None:
    await scripts.run("leave_batch", lease.name, lease.token)


async def survey_batch(scripts: Scripts, name: str, model: str, quota: Quota, *, is_ending: bool) -> Survey:
    window, pending, room_bytes, due = await scripts.run("survey_batch", name, model, is_ending, *quota)
    return Survey(window, pending, room_bytes, [Pending.decode(*row) for row in due])


async def step_batch(
    scripts: Scripts, lease: BatchLease, changes: Changes, *, model: str, record: str, has_more: bool
) -> None:
    """With `has_more`, the next step is due at once."""
    queue = keys.queue_name(model, Priority.BATCH)
    await scripts.run("step_batch", lease.name, lease.token, record, queue, has_more, *changes.arguments)


async def end_batch(
    scripts: Scripts,
    lease: BatchLease,
    *,
    model: str,
    version: int,
    record: str,
    ttl_s: int,
    input_name: str,
    files: list[ResultFile],
    files_ttl_s: int,
) -> bool:
    """Release the input file and list the result files. Returns whether the lease was still valid."""
    queue = keys.queue_name(model, Priority.BATCH)
    arguments: list[Argument] = [version, record, queue, ttl_s * 1000, input_name, files_ttl_s * 1000]
    for file in files:
        arguments += [file.draft, file.name, file.record]
    return bool(await scripts.run("end_batch", lease.name, lease.token, *arguments))
