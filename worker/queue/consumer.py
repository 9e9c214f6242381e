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
from shared.protocol.envelope import FUNCTION, Sealed, read_envelope
from shared.protocol.events import Failure
from shared.redis import keys
from shared.redis.pubsub import Subscriber
from shared.redis.scripts import JOB_TIMEOUT_S
from worker.engine.engine import failure_of
from worker.queue.heartbeat import HEARTBEAT_S, Membership
from worker.queue.lease import Lease
from worker.queue.runner import Runner

logger = logging.getLogger(__name__)

_MAX_TRIES = 3
_SECOND_LOOK_S = 0.005

_GAVE_UP = Failure(
    500,
    f"The job was given up: it lost {_MAX_TRIES} workers, the last while it ran alone, or it cannot be read.",
    code="job_abandoned",
)
_TIMED_OUT = Failure(504, f"The answer took more than {JOB_TIMEOUT_S // 3600} hours.", code="timeout")


class Consumer(Worker):
    def __init__(self, redis: ArqRedis, membership: Membership, runner: Runner) -> None:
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
        self._membership = membership
        self._runner = runner
        self._doorbell = asyncio.Event()
        self._current: dict[str, Lease] = {}

    async def main(self) -> None:
        subscriber = Subscriber(self.pool)
        for queue in (self._runner.model.name, self._runner.model.name + keys.BULK):
            subscriber.subscribe(keys.DOORBELL + queue, lambda _: self._doorbell.set())
        async with running(subscriber.run()), asyncio.TaskGroup() as self._group:
            try:
                while True:
                    await self._poll_iteration()
            finally:
                await cancel_all(list(self.tasks.values()))

    async def _poll_iteration(self) -> None:
        self._doorbell.clear()
        leases: list[Lease] = []
        passed_over = False
        with contextlib.suppress(RedisError):  # The heartbeat reports it.
            leases, passed_over = await self._membership.claim()
        for lease in leases:
            earlier = self.tasks.get(lease.job_id)
            self.tasks[lease.job_id] = self._group.create_task(self._hold(lease, earlier))
        # The timeout stands in for a ring that was lost.
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_SECOND_LOOK_S if passed_over else HEARTBEAT_S):
                await self._doorbell.wait()

    async def _hold(self, lease: Lease, earlier: asyncio.Task[Any] | None) -> None:
        try:
            if earlier:  # This worker lost the job and won it back. arq can run an id only once at a time.
                await asyncio.wait([earlier])
            self._current[lease.job_id] = lease
            if lease.alone and not lease.bulk:
                await self._membership.hand_back_bulk()
            while lease.alone and self._has_company(lease) and not lease.ended.is_set():
                await asyncio.sleep(0.05)
            if lease.logged:
                await self._runner.load_log(lease)
            if not lease.ended.is_set():
                await self.run_job(lease.job_id, 0)
        except RedisError:
            await asyncio.sleep(HEARTBEAT_S)
        finally:
            if not lease.complete:
                await self._membership.hand_back(lease)
            self._membership.leases.discard(lease)
            if self.tasks[lease.job_id] is asyncio.current_task():
                del self.tasks[lease.job_id]
                self._current.pop(lease.job_id, None)
            self._doorbell.set()

    def _has_company(self, lease: Lease) -> bool:
        """A worker with a suspect claims nothing more, so only the jobs that it had can be in the way.

        A bulk job keeps only its own kind away, since no client should wait for it.
        """
        others = self._membership.leases - {lease}
        return any(other.bulk == lease.bulk and not other.ended.is_set() for other in others)

    async def _generate(self, ctx: dict[Any, Any], sealed: Sealed) -> None:
        lease = self._current[ctx["job_id"]]
        lease.started = True
        try:
            await self._runner.run(lease, sealed)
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
