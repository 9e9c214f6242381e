"""Background jobs belong to no pod, so any pod times them out and charges them."""

import secrets
from dataclasses import dataclass, replace

from shared.errors import RelayError
from shared.protocol.events import Failure, encode_events
from shared.redis.event_log import BEFORE_FIRST, Append, Entry, append
from shared.redis.jobs import Spent
from shared.redis.scripts import Scripts

_PAGE = 100


@dataclass(frozen=True)
class Due:
    job_id: str
    tenant: str
    waits_for: str | None
    """The model, if the job has waited too long for it. None if the job has ended."""


async def due(scripts: Scripts) -> list[Due]:
    """Other pods leave these jobs alone for one lease, and then get those that are not settled."""
    rows = await scripts.run("due", _PAGE)
    return [Due(job_id.decode(), tenant.decode(), model.decode() or None) for job_id, tenant, model in rows]


async def seize(scripts: Scripts, job_id: str, token: str) -> Entry | None:
    """Take a job's lease. Returns the entry after which to write, or None if the job has ended."""
    reply = await scripts.run("seize", job_id, token)
    if reply is None:
        return None
    last, length = reply
    # A damaged entry has no number of its own.
    return replace(Entry.decode(last), number=length) if last else BEFORE_FIRST


async def settle(
    scripts: Scripts, job_id: str, tenant: str, spent: Spent, *, default_token_ms: float, log_bytes: int
) -> None:
    """Charge an ended job to its tenant. Only the first call counts.

    The default price is for a job whose pod, of the first release, stored none.
    """
    await scripts.run("settle", job_id, tenant, spent.prompt, spent.answer, default_token_ms, log_bytes)


async def end_job(scripts: Scripts, job_id: str, error: RelayError) -> None:
    """Take the lease, as a worker would, and write the last entry. A job that has ended is left alone."""
    token = secrets.token_hex(8)
    while last := await seize(scripts, job_id, token):
        entry = last.followed_by(encode_events([Failure.of(error)]))
        await append(scripts, [Append(job_id, token, entry, is_last=True)])
