"""One job on this worker, from its claim to its last event."""

import contextlib
from dataclasses import dataclass
from functools import partial
from typing import Any

from redis.exceptions import RedisError

from shared.errors import drop_frames
from shared.limits.budget import WORKER_CPU_S, Budget
from shared.limits.fair_threads import FairThreadPool, while_wanted
from shared.protocol.envelope import RawJob
from shared.protocol.events import Failure, Started, decode_events
from shared.protocol.job import Job, Priority
from shared.redis.event_log import Binding, events_in, read_all
from shared.redis.leases import Room, pass_on
from shared.redis.pictures import read_picture
from shared.redis.scripts import Scripts
from worker.engine.engine import failure_of
from worker.engine.loop import Loop, Work
from worker.queue.lease import Lease
from worker.queue.publisher import Publisher
from worker.queue.telemetry import Report, reporting
from worker.serving.model import Prepared, ServedModel
from worker.serving.prepare import prepare


@dataclass(frozen=True)
class Runner:
    worker_id: str
    model: ServedModel
    engine: Loop[Any]
    scripts: Scripts
    publisher: Publisher
    preparers: dict[Priority, FairThreadPool]
    """Threads, so that a huge prompt or a hard schema holds up no stream and no more urgent job."""

    async def load_log(self, lease: Lease) -> None:
        lease.entries = await read_all(self.scripts, lease.job_id)
        lease.logged = len(lease.entries)

    async def run(self, lease: Lease, raw: RawJob) -> None:
        """Returns once the lease has ended, for whatever reason."""
        job = raw.parse()
        with reporting(job, self.worker_id) as report:
            report.resumed = bool(lease.entries)
            try:
                prepared = await self._prepare(lease, await self._with_picture_files(job))
            except RedisError:  # The job is handed back.
                lease.ended.set()
                return
            except Exception as error:
                failure = failure_of(error)
                drop_frames(error)
                await self._refuse(lease, failure, report)
                return
            if self._is_too_small(lease, prepared.room):
                prepared.work.close()
                await self._pass_on(lease, prepared.room)
                return
            lease.binding = Binding(self.model.variant, min(prepared.room.prefers, self.model.context))
            started = Started(self.worker_id, prepared.fingerprint, prepared.work.usage().prompt_tokens)
            if self.model.is_quick(job) or not job.slots:
                lease.pending.append(started)  # It travels with the answer.
            else:
                self.publisher.post(lease, [started])
            await self._compute(lease, job, prepared.work, report)

    async def fail(self, lease: Lease, failure: Failure) -> None:
        self.publisher.post(lease, [failure])
        await lease.ended.wait()

    async def _refuse(self, lease: Lease, failure: Failure, report: Report) -> None:
        """Fail a job, unless the fault lies with this worker and another may do better."""
        more_room = Room(needs=self.model.context + 1)
        if failure.code == "cannot_resume":
            await self._pass_on(lease, Room(), declined_by=self.worker_id)
        elif failure.code == "context_length_exceeded" and self._is_too_small(lease, more_room):
            await self._pass_on(lease, more_room)
        else:
            report.failure = failure
            await self.fail(lease, failure)

    def _is_too_small(self, lease: Lease, room: Room) -> bool:
        """Only a worker can count a job's tokens, so the first to claim it may find that it is another's."""
        return not lease.claim.is_bound and self.model.context < lease.claim.ceilings.least_for(room)

    async def _pass_on(self, lease: Lease, room: Room, declined_by: str = "") -> None:
        with contextlib.suppress(RedisError):  # Then the job is handed back as it came.
            await pass_on(self.scripts, lease.job_id, lease.token, room, declined_by=declined_by)
        lease.ended.set()

    async def _with_picture_files(self, job: Job) -> Job:
        if (chat := job.chat_with_pictures) is None or "pictures" not in self.model.tasks:
            return job
        files = {digest: await read_picture(self.scripts, job.tenant, digest) for digest in chat.digests}
        return job.with_chat(chat.model_copy(update={"picture_files": files}))

    async def _prepare(self, lease: Lease, job: Job) -> Prepared:
        def work() -> Prepared:
            return prepare(self.model, job, events_in(lease.entries), partial(self.publisher.post, lease))

        if self.model.is_quick(job) and not lease.entries:
            return work()
        preparing = self.preparers[lease.priority].run(job.tenant, Budget(WORKER_CPU_S), work)
        return await while_wanted(preparing, until=lease.ended.wait())

    async def _compute(self, lease: Lease, job: Job, work: Work, report: Report) -> None:
        work.priority = lease.priority
        lease.work = work
        if job.slots:
            self.engine.submit(work)
        else:
            self.publisher.post(lease, [*work.opening, work.usage()])
        try:
            await lease.ended.wait()
        finally:
            report.usage, report.finished = work.usage(), work.finished
            lease.work = None  # It holds the lease in turn.
            if job.slots:
                self.engine.abort(work)
            if lease.complete and not report.finished:
                last = decode_events(lease.entries[-1].events)[-1]
                report.failure = last if isinstance(last, Failure) else None
