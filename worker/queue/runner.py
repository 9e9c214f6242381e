"""One job on this worker, from its claim to its last event."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial
from typing import Any

from shared.errors import RelayError
from shared.protocol.envelope import Sealed
from shared.protocol.events import Event, Failure, Started, decode_events
from shared.protocol.job import Embed, Job
from shared.redis.event_log import read_all
from shared.redis.scripts import Scripts
from worker.engine.engine import failure_of
from worker.engine.loop import Loop, Work
from worker.engine.sequence import Generation
from worker.queue.lease import Lease
from worker.queue.publisher import Publisher
from worker.queue.telemetry import Report, reporting
from worker.serving.generation import AnyModel

Prepare = Callable[[Job, list[Event], Callable[[list[Event]], None]], tuple[Work, str]]
"""Makes an engine's work of a job and its log, and returns the job's fingerprint too."""

_LIGHT_INPUTS = 16
_LIGHT_CHARS = 1024


@dataclass(frozen=True)
class Runner:
    worker_id: str
    model: AnyModel
    engine: Loop[Any]
    prepare: Prepare
    scripts: Scripts
    publisher: Publisher
    preparers: Executor
    """Threads, since a huge prompt or a hard schema must not hold up the other streams."""
    bulk_preparers: Executor
    """Others, so that no request waits for a thread behind the lines of a batch."""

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

        def prepare_if_wanted() -> tuple[Work, str]:
            if lease.ended.is_set():
                raise RelayError(499, "The job was cancelled.")
            history = [event for entry in lease.entries for event in decode_events(entry.events)]
            return self.prepare(job, history, emit)

        try:
            if _is_light(job) and not lease.entries:
                work, fingerprint = prepare_if_wanted()
            else:
                threads = self.bulk_preparers if lease.bulk else self.preparers
                work, fingerprint = await asyncio.wrap_future(threads.submit(prepare_if_wanted))
        except Exception as error:
            report.failure = failure_of(error)
            await self.fail(lease, report.failure)
            return
        started = Started(self.worker_id, fingerprint, work.usage().prompt_tokens)
        if _is_light(job):
            lease.unsealed.append(started)  # It travels with the vectors.
        else:
            emit([started])
        work.bulk = lease.bulk
        if isinstance(work, Generation):
            lease.generation = work
        self.engine.submit(work)
        try:
            await lease.ended.wait()
        finally:
            self.engine.abort(work)
            report.usage, report.finished = work.usage(), work.finished
            if lease.complete and not work.finished:
                last = decode_events(lease.entries[-1].events)[-1]
                report.failure = last if isinstance(last, Failure) else None

    async def fail(self, lease: Lease, failure: Failure) -> None:
        self.publisher.post(lease, [failure])
        await lease.ended.wait()


def _is_light(job: Job) -> bool:
    """A query takes milliseconds, so a hop to a thread or a trip through Redis is a good part of its cost."""
    inputs = job.task.inputs if isinstance(job.task, Embed) else []
    return 0 < len(inputs) <= _LIGHT_INPUTS and sum(map(len, inputs)) <= _LIGHT_CHARS
