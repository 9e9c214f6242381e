"""arq's worker, changed to suit long, streamed jobs. Nothing else touches arq's internals.

It keeps arq's envelope, `run_job`, tries and timeout. But where arq polls, this wakes on a doorbell; where
arq's claim lasts for the whole timeout and stays in the queue, this one is a short, fenced lease; where arq
drops a job silently, this writes an error event; and it outlives a restart of Redis.
"""

import asyncio
import contextlib
import logging
from typing import Any

from arq.connections import ArqRedis
from arq.worker import Worker, func
from pydantic_core import to_json
from redis.exceptions import RedisError

from shared.process.shutdown import cancel_all, running
from shared.protocol.envelope import FUNCTION, RawJob, read_envelope
from shared.protocol.events import Failure
from shared.protocol.job import Priority
from shared.protocol.timers import JOB_TIMEOUT_S
from shared.redis import keys
from shared.redis.pubsub import Subscriber
from worker.engine.engine import failure_of
from worker.queue.heartbeat import Heartbeat
from worker.queue.lease import Lease
from worker.queue.runner import Runner

logger = logging.getLogger(__name__)

_MAX_TRIES = 3
_IDLE_LOOK_S = 0.01

_GAVE_UP = Failure(
    500,
    f"The job was given up: it lost {_MAX_TRIES} workers, the last while it ran alone, or it cannot be read.",
    code="job_abandoned",
)
_TIMED_OUT = Failure(504, f"The answer took more than {JOB_TIMEOUT_S // 3600} hours.", code="timeout")


class Consumer(Worker):
    def __init__(self, redis: ArqRedis, heartbeat: Heartbeat, runner: Runner) -> None:
        super().__init__(
            [func(self._generate, name=FUNCTION)],
            queue_name=keys.QUEUE + runner.model.name,
            redis_pool=redis,
            handle_signals=False,
            job_timeout=JOB_TIMEOUT_S,
            max_tries=_MAX_TRIES,
            keep_result=0,
            log_results=False,
            job_serializer=lambda result: to_json(result, fallback=repr),
            job_deserializer=read_envelope,
        )
        self._heartbeat = heartbeat
        self._runner = runner
        self._timers = runner.scripts.timers
        self._doorbell = asyncio.Event()
        self._idle_look: asyncio.TimerHandle | None = None
        self._claiming = asyncio.Lock()
        self._current: dict[str, Lease] = {}

    async def main(self) -> None:
        subscriber = Subscriber(self._runner.scripts)
        for priority in Priority:
            queue = keys.queue_name(self._runner.model.name, priority)
            subscribed = subscriber.subscribe(keys.DOORBELL + queue, lambda _: self._doorbell.set())
            subscribed.add_done_callback(lambda _: self._doorbell.set())  # A job may have come before that.
        subscriber.subscribe(keys.PRESENCE + self._heartbeat.worker_id, lambda _: None)
        async with running(subscriber.run()), asyncio.TaskGroup() as self._group:
            try:
                while True:
                    await self._poll_iteration()
            finally:
                await cancel_all(list(self.tasks.values()))

    async def claim(self) -> float:
        """Start the jobs that are this worker's to take. Returns in how many seconds to look again."""
        async with self._claiming:
            try:
                leases, wait_s = await self._heartbeat.claim()
            except RedisError:  # The heartbeat reports it.
                return self._timers.heartbeat_s
        for lease in leases:
            earlier = self.tasks.get(lease.job_id)
            self.tasks[lease.job_id] = self._group.create_task(self._hold(lease, earlier))
        return wait_s

    async def _poll_iteration(self) -> None:
        self._doorbell.clear()
        if self._idle_look:
            self._idle_look.cancel()
        wait_s = await self.claim()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(wait_s):
                await self._doorbell.wait()

    async def _hold(self, lease: Lease, earlier: asyncio.Task[Any] | None) -> None:
        try:
            if earlier:  # This worker lost the job and won it back. arq can run an id only once at a time.
                await asyncio.wait([earlier])
            self._current[lease.job_id] = lease
            if lease.claim.quarantined:
                await self._heartbeat.hand_back_below(lease.priority)
            while lease.claim.quarantined and self._has_company(lease) and not lease.ended.is_set():
                await asyncio.sleep(0.05)
            if lease.logged:
                await self._runner.load_log(lease)
            if not lease.ended.is_set():
                await self.run_job(lease.job_id, 0)
        except RedisError:
            await asyncio.sleep(self._timers.heartbeat_s)
        finally:
            if not lease.complete:
                await self._heartbeat.hand_back(lease)
            self._heartbeat.leases.discard(lease)
            if self.tasks[lease.job_id] is asyncio.current_task():
                del self.tasks[lease.job_id]
                self._current.pop(lease.job_id, None)
            self._look_after(lease)

    def _look_after(self, ended: Lease) -> None:
        """A claim fills the slots that a job has left, and tells the fleet that they are free.

        If the worker had room all along, no job waits for them. The claim would only take CPU from the reply.
        """
        if self.tasks or ended.claim.slots >= self._runner.model.slots:
            self._doorbell.set()
        else:
            self._idle_look = asyncio.get_running_loop().call_later(_IDLE_LOOK_S, self._doorbell.set)

    def _has_company(self, lease: Lease) -> bool:
        """Whether a quarantined job must still wait. It holds up no job of a more urgent priority."""
        return any(other is not lease and other.priority is lease.priority for other in self._heartbeat.held)

    async def _generate(self, ctx: dict[Any, Any], raw: RawJob) -> None:
        lease = self._current[ctx["job_id"]]
        lease.started = True
        try:
            await self._runner.run(lease, raw)
        except Exception as error:
            logger.warning("refused a job that it cannot read or run")
            await self._runner.fail(lease, failure_of(error))

    async def finish_job(self, job_id: str, finish: bool, *_: Any, **__: Any) -> None:
        """The final event has already removed the job, unless arq's timeout ended it."""
        lease = self._current[job_id]
        if finish and not lease.ended.is_set():
            await self._runner.fail(lease, _TIMED_OUT)

    async def finish_failed_job(self, job_id: str, result_data: bytes | None) -> None:
        await self._runner.fail(self._current[job_id], _GAVE_UP)
