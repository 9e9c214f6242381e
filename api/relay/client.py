"""A pod's side of the queue: it submits jobs, delivers their events, and clears them away."""

import asyncio
import contextlib
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import TypeVar

from redis.asyncio import Redis
from redis.exceptions import RedisError

from api.relay.affinity import affinity_of
from api.relay.background import BackgroundJobs
from api.relay.catalog import Catalog
from api.relay.errors import redis_unavailable, redis_unfit, too_many, unknown_model
from api.relay.event_stream import EventStream
from api.relay.keyring import Keyring
from api.relay.watchdog import Watchdog
from shared.errors import RelayError
from shared.process.shutdown import running
from shared.protocol.job import Job
from shared.protocol.timers import Timers
from shared.redis import keys
from shared.redis.fleet import read_fleet
from shared.redis.jobs import Background, Limits, Refusal, Spent, admit, enqueue, release
from shared.redis.pubsub import Listener, Subscriber
from shared.redis.requirements import unmet_by_server
from shared.redis.scripts import Scripts
from shared.settings import ApiSettings

T = TypeVar("T")

_MINUTE_MS = 60_000


class Relay:
    def __init__(self, redis: Redis, settings: ApiSettings, timers: Timers) -> None:
        self.scripts = Scripts(redis, timers)
        self.settings = settings
        self.keyring = Keyring(self.scripts, settings)
        self.background = BackgroundJobs(self.scripts, _cost_ms(settings.tokens_per_minute))
        self.watchdog = Watchdog(self.scripts, settings, self.background)
        self.catalog = Catalog()
        self._subscriber = Subscriber(self.scripts)
        self._audiences: dict[str, tuple[set[EventStream], asyncio.Future[bool]]] = {}
        """By job id, the streams that follow a background job, and their one subscription."""
        self._releases: asyncio.Queue[tuple[str, str, Spent]] = asyncio.Queue()

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        with contextlib.suppress(RedisError):  # The watchdog reports it, and tries again.
            await self.watchdog.announce()
            await self.catalog.refresh(self.scripts)
        self._subscriber.subscribe(keys.CATALOG, self.catalog.mark_stale)
        self._subscriber.subscribe(keys.PRESENCE + self.watchdog.pod, lambda _: None)
        async with running(
            self._subscriber.run(),
            self.catalog.follow(self.scripts),
            self._release(),
            self.watchdog.stay_registered(),
            self.watchdog.watch_streams(),
            self.watchdog.watch_background_jobs(),
        ):
            yield
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._releases.join(), self.scripts.timers.watchdog_s)

    @contextlib.asynccontextmanager
    async def submit(self, job: Job, cache_key: str | None = None) -> AsyncIterator[EventStream]:
        """Leaving the block cancels an unfinished job, with no await that a cancellation could skip."""
        stream = EventStream(self.scripts, job.id, job.model, computes=job.slots > 0)
        channel = keys.EVENTS + job.id
        await self._subscribe(channel, stream.deliver)
        try:
            await self._enqueue(job, cache_key, self.watchdog.pod)
            self.watchdog.add(stream, is_own=True)
            yield stream
        finally:
            self.watchdog.discard(stream)
            self._subscriber.unsubscribe(channel)
            self._releases.put_nowait(
                (job.id, job.tenant, stream.timings.spent if stream.computes else Spent())
            )

    async def submit_background(self, job: Job, cache_key: str | None, keep_s: float) -> None:
        """Submit a job that outlives this pod. Its log is kept until `keep_s` from now."""
        await self._enqueue(job, cache_key, Background(keep_s, self.settings.queue_timeout))

    @contextlib.asynccontextmanager
    async def follow(self, job_id: str, model: str) -> AsyncIterator[EventStream]:
        """A background job's events from the first on. Any number may follow it, and leave it running."""
        stream = EventStream(self.scripts, job_id, model)
        audience, confirmed = self._audiences.get(job_id) or self._open_audience(job_id)
        audience.add(stream)
        try:
            await asyncio.shield(confirmed)  # If Redis is away, the log is read again once it is back.
            stream.deliver(None)
            self.watchdog.add(stream, is_own=False)
            yield stream
        finally:
            self.watchdog.discard(stream)
            audience.remove(stream)
            if not audience:
                del self._audiences[job_id]
                self._subscriber.unsubscribe(keys.EVENTS + job_id)

    @contextlib.asynccontextmanager
    async def listening(self, channel: str, listener: Listener) -> AsyncIterator[None]:
        await self._subscribe(channel, listener)
        try:
            yield
        finally:
            self._subscriber.unsubscribe(channel)

    async def check_redis(self) -> None:
        """Raises what a request would run into, if Redis cannot serve this pod now."""
        if unmet := await unmet_by_server(self.scripts):
            raise redis_unfit(unmet)
        channel = f"{keys.PROBE}:{secrets.token_hex(8)}"
        await self._subscribe(channel, lambda _: None)
        self._subscriber.unsubscribe(channel)

    async def _subscribe(self, channel: str, listener: Listener) -> None:
        confirmed = False
        try:
            confirmed = await self._subscriber.subscribe(channel, listener)
        finally:
            if not confirmed:
                self._subscriber.unsubscribe(channel)
        if not confirmed:
            raise redis_unfit(refusal) if (refusal := self._subscriber.refusal) else redis_unavailable()

    def _open_audience(self, job_id: str) -> tuple[set[EventStream], asyncio.Future[bool]]:
        audience: set[EventStream] = set()

        def deliver(message: bytes | None) -> None:
            for stream in audience:
                stream.deliver(message)

        self._audiences[job_id] = audience, self._subscriber.subscribe(keys.EVENTS + job_id, deliver)
        return self._audiences[job_id]

    async def if_admitted(self, job: Job, work: Callable[[], Awaitable[T]]) -> T:
        """Does costly work for a job only if the job could be queued."""
        await self.check_admission(job)
        try:
            return await work()
        except RelayError:
            # The work was done, so the request counts against its key's limit as one that is queued does.
            with contextlib.suppress(RelayError, RedisError):
                await self.check_admission(job, counts=True)
            raise

    async def check_admission(self, job: Job, *, counts: bool = False) -> None:
        """Raise what submitting the job would. With `counts`, it counts as one of its key's requests."""
        await self._admit(job, lambda limits: admit(self.scripts, job, limits, counts=counts))

    async def _enqueue(self, job: Job, cache_key: str | None, owner: str | Background) -> None:
        affinity = affinity_of(job, cache_key)
        await self._admit(job, lambda limits: enqueue(self.scripts, job, owner, affinity, limits))

    async def _admit(self, job: Job, ask: Callable[[Limits], Awaitable[Refusal | None]]) -> None:
        caller = await self.keyring.of_tenant(job.tenant)
        caller.check_model(job.model)
        limits = Limits(
            max_queue=self.settings.max_queue,
            unnamed_keys=self.keyring.unnamed_keys,
            request_cost_ms=_cost_ms(caller.requests_per_minute),
            token_cost_ms=_cost_ms(caller.tokens_per_minute),
        )
        refusal = await ask(limits)
        if refusal and refusal.reason == "unknown_model":
            known = [model.name for model in await read_fleet(self.scripts)]
            raise unknown_model(job.model, list(filter(caller.may_use, known)))
        if refusal:
            raise too_many(refusal, caller, self.settings.max_queue)

    async def _release(self) -> None:
        while True:
            job_id, tenant, spent = await self._releases.get()
            while True:
                with contextlib.suppress(RedisError):
                    await release(self.scripts, job_id, tenant, spent)
                    break
                await asyncio.sleep(self.scripts.timers.watchdog_s / 4)
            self._releases.task_done()


def _cost_ms(per_minute: int | None) -> float:
    """The part of a minute's allowance that one request or token takes."""
    return _MINUTE_MS / per_minute if per_minute else 0
