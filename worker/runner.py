"""One job on this worker, from its claim to its last event."""

import asyncio
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial

from shared.envelope import Sealed
from shared.errors import RelayError
from shared.events import Failure, Started, decode_events
from shared.job import Job
from shared.log import read_all
from shared.scripts import Scripts
from worker.engine.engine import Engine, failure_of
from worker.engine.sequence import Generation
from worker.lease import Lease
from worker.publisher import Publisher
from worker.report import Report, reporting
from worker.served import ServedModel, prepare


@dataclass(frozen=True)
class Runner:
    worker_id: str
    model: ServedModel
    engine: Engine
    scripts: Scripts
    publisher: Publisher
    preparers: Executor
    """Threads, since a huge prompt or a hard schema must not hold up the other streams."""

    async def load_log(self, lease: Lease) -> None:
        lease.entries = await read_all(self.scripts, lease.job_id)
        lease.logged = len(lease.entries)

    async def run(self, lease: Lease, sealed: Sealed) -> None:
        """Returns once the lease has ended, for whatever reason."""
        job = sealed.open()
        with reporting(job, self.worker_id) as report:
            await self._generate(lease, job, report)

    async def _generate(self, lease: Lease, job: Job, report: Report) -> None:
        report.resumed = bool(lease.entries)
        emit = partial(self.publisher.post, lease)

        def prepare_if_wanted() -> tuple[Generation, str]:
            if lease.ended.is_set():
                raise RelayError(499, "The job was cancelled.")
            history = [event for entry in lease.entries for event in decode_events(entry.events)]
            return prepare(self.model, job, history, emit)

        try:
            generation, fingerprint = await asyncio.wrap_future(self.preparers.submit(prepare_if_wanted))
        except Exception as error:
            report.failure = failure_of(error)
            await self.fail(lease, report.failure)
            return
        emit([Started(self.worker_id, fingerprint, generation.usage().prompt_tokens)])
        lease.generation, generation.bulk = generation, lease.bulk
        self.engine.submit(generation)
        try:
            await lease.ended.wait()
        finally:
            self.engine.abort(generation)
            report.usage, report.finished = generation.usage(), generation.finished
            if lease.complete and not generation.finished:
                last = decode_events(lease.entries[-1].events)[-1]
                report.failure = last if isinstance(last, Failure) else None

    async def fail(self, lease: Lease, failure: Failure) -> None:
        self.publisher.post(lease, [failure])
        await lease.ended.wait()
