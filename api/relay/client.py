"""A pod's side of the queue: it submits jobs, delivers their events, and clears them away."""

import asyncio
import contextlib
import math
from collections.abc import AsyncIterator

from redis.asyncio import Redis
from redis.exceptions import RedisError

from api.relay.affinity import affinity_of
from api.relay.background import BackgroundJobs
from api.relay.catalog import Catalog
from api.relay.errors import redis_unavailable, too_many, unknown_model
from api.relay.event_stream import EventStream
from api.relay.watchdog import Watchdog
from shared.process.shutdown import running
from shared.protocol.job import Job
from shared.protocol.timers import Timers
from shared.redis import keys
from shared.redis.fleet import read_fleet
from shared.redis.jobs import Background, Limits, Spent, enqueue, release
from shared.redis.pubsub import Subscriber
from shared.redis.scripts import Scripts
from shared.settings import ApiSettings

_MINUTE_MS = 60_000


class Relay:
    def __init__(self, redis: Redis, settings: ApiSettings, timers: Timers) -> None:
        self.scripts = Scripts(redis, timers)
        self.settings = settings
        self._ms_per_token = _MINUTE_MS / settings.tokens_per_minute if settings.tokens_per_minute else 0
        self.background = BackgroundJobs(self.scripts, self._ms_per_token)
        self.watchdog = Watchdog(self.scripts, settings, self.background)
        self.catalog = Catalog()
        self._subscriber = Subscriber(redis, timers)
        self._audiences: dict[str, tuple[set[EventStream], asyncio.Future[bool]]] = {}
        """By job id, the streams that follow a background job, and their one subscription."""
        self._releases: asyncio.Queue[tuple[str, str, Spent]] = asyncio.Queue()

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        await self.watchdog.announce()
        await self.catalog.refresh(self.scripts)
        self._subscriber.subscribe(keys.CATALOG, self.catalog.mark_stale)
        async with running(
            self._subscriber.run(),
            self.catalog.follow(self.scripts),
            self._release(),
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
        if not await self._subscribe(channel, stream):
            raise redis_unavailable()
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

    async def _subscribe(self, channel: str, stream: EventStream) -> bool:
        confirmed = False
        try:
            confirmed = await self._subscriber.subscribe(channel, stream.deliver)
        finally:
            if not confirmed:
                self._subscriber.unsubscribe(channel)
        return confirmed

    def _open_audience(self, job_id: str) -> tuple[set[EventStream], asyncio.Future[bool]]:
        audience: set[EventStream] = set()

        def deliver(message: bytes | None) -> None:
            for stream in audience:
                stream.deliver(message)

        self._audiences[job_id] = audience, self._subscriber.subscribe(keys.EVENTS + job_id, deliver)
        return self._audiences[job_id]

    async def _enqueue(self, job: Job, cache_key: str | None, owner: str | Background) -> None:
        refusal = await enqueue(self.scripts, job, owner, affinity_of(job, cache_key), _limits(self.settings))
        if refusal and refusal.reason == "unknown_model":
            raise unknown_model(job.model, [model.name for model in await read_fleet(self.scripts)])
        if refusal:
            raise too_many(refusal, self.settings)

    async def _release(self) -> None:
        while True:
            job_id, tenant, spent = await self._releases.get()
            while True:
                with contextlib.suppress(RedisError):
                    await release(self.scripts, job_id, tenant, spent)
                    break
                await asyncio.sleep(self.scripts.timers.watchdog_s / 4)
            self._releases.task_done()


def _limits(settings: ApiSettings) -> Limits:
    return Limits(
        max_queue=settings.max_queue,
        fair_share=math.ceil(settings.max_queue / max(len(settings.api_key), 1)),
        request_cost_ms=_MINUTE_MS / settings.requests_per_minute if settings.requests_per_minute else 0,
        token_cost_ms=_MINUTE_MS / settings.tokens_per_minute if settings.tokens_per_minute else 0,
    )
