"""Jobs that belong to no pod. Their log is all that is known of them, and any pod does what they need."""

import secrets
from dataclasses import dataclass

from shared.errors import RelayError
from shared.protocol.events import Delta, Event, Failure, Started, Usage, decode_events, encode_events
from shared.redis.event_log import BEFORE_FIRST, Entry, read_all
from shared.redis.scripts import Scripts

_PAGE = 100


@dataclass(frozen=True)
class Due:
    job_id: str
    tenant: str
    waits_for: str | None
    """The model, if the job has waited too long for it. None if the job has ended."""


class Detached:
    def __init__(self, scripts: Scripts, ms_per_token: float) -> None:
        self._scripts = scripts
        self._ms_per_token = ms_per_token

    async def events(self, job_id: str) -> list[Event]:
        """All so far. They end in a usage record or a failure unless the job is still under way."""
        # Asked first: a job that ends in between must not look as if it had ended with no last word.
        ((phase, _),) = await self._scripts.run("probe", job_id)
        events = _decode(await read_all(self._scripts, job_id))
        if phase == b"ended" and not (events and isinstance(events[-1], Usage | Failure)):
            events.append(Failure(503, "Redis lost the state of this request.", code="state_lost"))
        return events

    async def end(self, job_id: str, error: RelayError) -> None:
        """Take the lease, as a worker would, and write the last entry. A job that has ended is left alone."""
        token = secrets.token_hex(8)
        while (last := await self._scripts.run("seize", job_id, token)) is not None:
            before = Entry.decode(last) if last else BEFORE_FIRST
            entry = before.followed_by(encode_events([Failure.of(error)]))
            await self._scripts.run("append", job_id, token, entry.number, 1, entry.encode())

    async def due(self) -> list[Due]:
        """Other pods leave these alone for a moment, and get them again unless they are settled."""
        rows = await self._scripts.run("due", _PAGE)
        return [Due(job.decode(), tenant.decode(), model.decode() or None) for job, tenant, model in rows]

    async def settle(self, job_id: str, tenant: str) -> None:
        """Charge an ended job's tokens and the size of its log to its tenant. Only the first call counts."""
        entries = await read_all(self._scripts, job_id)
        cost_ms = _tokens(_decode(entries)) * self._ms_per_token if self._ms_per_token else 0
        await self._scripts.run("settle", job_id, tenant, cost_ms, sum(len(e.events) for e in entries))


def _decode(entries: list[Entry]) -> list[Event]:
    return [event for entry in entries for event in decode_events(entry.events)]


def _tokens(events: list[Event]) -> int:
    prompt = next((event.prompt_tokens for event in events if isinstance(event, Started)), 0)
    return prompt + sum(len(event.tokens) for event in events if isinstance(event, Delta))
