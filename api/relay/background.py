"""Jobs that belong to no pod. Their only state is the event log, so any pod can serve them."""

from api.relay.timings import Timings
from shared.errors import RelayError
from shared.protocol.events import Event, Failure, Usage
from shared.redis.background import end_job, settle
from shared.redis.event_log import events_in, read_all
from shared.redis.jobs import probe
from shared.redis.scripts import Scripts


class BackgroundJobs:
    def __init__(self, scripts: Scripts, ms_per_token: float) -> None:
        self._scripts = scripts
        self._ms_per_token = ms_per_token

    async def events(self, job_id: str) -> list[Event]:
        """The job's events so far. The last is a usage record or a failure, unless the job is running."""
        # Probe before reading: otherwise a job that ends between the two would look as if its end was lost.
        (progress,) = await probe(self._scripts, [job_id])
        events = events_in(await read_all(self._scripts, job_id))
        if progress.phase == "ended" and not (events and isinstance(events[-1], Usage | Failure)):
            events.append(Failure(503, "Redis lost the state of this request.", code="state_lost"))
        return events

    async def end(self, job_id: str, error: RelayError) -> None:
        await end_job(self._scripts, job_id, error)

    async def settle(self, job_id: str, tenant: str) -> None:
        """Charge an ended job's tokens and the size of its log to its tenant. Only the first call counts."""
        entries = await read_all(self._scripts, job_id)
        timings = Timings()
        timings.record(events_in(entries))
        log_bytes = sum(len(entry.events) for entry in entries)
        await settle(
            self._scripts,
            job_id,
            tenant,
            timings.spent,
            default_token_ms=self._ms_per_token,
            log_bytes=log_bytes,
        )
