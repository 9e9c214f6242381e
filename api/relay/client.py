"""A pod's side of the queue: it submits jobs, delivers their events, and clears them away."""

import asyncio
import contextlib
import math
from collections.abc import AsyncIterator

from redis.asyncio import Redis
from redis.exceptions import RedisError

from api.relay.affinity import affinity_of
from api.relay.background import Detached
from api.relay.errors import redis_unavailable, too_many, unknown_model
from api.relay.event_stream import Feed
from api.relay.watchdog import TICK_S, Watch
from shared.process.shutdown import running
from shared.protocol.envelope import seal
from shared.protocol.job import Detokenize, Job, Tokenize
from shared.redis import keys
from shared.redis.fleet import read_fleet
from shared.redis.pubsub import Subscriber
from shared.redis.scripts import Argument, Scripts
from shared.settings import ApiSettings

_MINUTE_MS = 60_000


class Relay:
    def __init__(self, redis: Redis, settings: ApiSettings) -> None:
        self.scripts = Scripts(redis)
        self.settings = settings
        self._ms_per_token = _MINUTE_MS / settings.tokens_per_minute if settings.tokens_per_minute else 0
        self.detached = Detached(self.scripts, self._ms_per_token)
        self.watch = Watch(self.scripts, settings, self.detached)
        self._subscriber = Subscriber(redis)
        self._audiences: dict[str, tuple[set[Feed], asyncio.Future[bool]]] = {}
        """By job id, the feeds that follow a detached job, and their one subscription."""
        self._releases: asyncio.Queue[tuple[Argument, ...]] = asyncio.Queue()

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        await self.watch.announce()
        async with running(
            self._subscriber.run(), self._release(), self.watch.over_feeds(), self.watch.over_detached_jobs()
        ):
            yield
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._releases.join(), TICK_S)

    @contextlib.asynccontextmanager
    async def submit(self, job: Job, cache_key: str | None = None) -> AsyncIterator[Feed]:
        """Leaving the block cancels an unfinished job, with no await that a cancellation could skip."""
        feed = Feed(self.scripts, job.id, job.model)
        channel = keys.EVENTS + job.id
        if not await self._subscribe(channel, feed):
            raise redis_unavailable()
        try:
            await self._enqueue(job, cache_key, self.watch.pod)
            self.watch.add(feed, is_own=True)
            yield feed
        finally:
            self.watch.discard(feed)
            self._subscriber.unsubscribe(channel)
            tokens = 0 if isinstance(job.task, Tokenize | Detokenize) else feed.tokens  # Counting is free.
            self._releases.put_nowait((job.id, job.tenant, tokens * self._ms_per_token))

    async def detach(self, job: Job, cache_key: str | None, keep_s: float) -> None:
        """Submit a job that outlives this pod. Its log is kept until `keep_s` from now."""
        await self._enqueue(job, cache_key, "", keep_s)

    @contextlib.asynccontextmanager
    async def follow(self, job_id: str, model: str) -> AsyncIterator[Feed]:
        """A detached job's events from the first on. Any number may follow it, and leave it running."""
        feed = Feed(self.scripts, job_id, model)
        audience, confirmed = self._audiences.get(job_id) or self._open_audience(job_id)
        audience.add(feed)
        try:
            await asyncio.shield(confirmed)  # If Redis is away, the log is read again once it is back.
            feed.deliver(None)
            self.watch.add(feed, is_own=False)
            yield feed
        finally:
            self.watch.discard(feed)
            audience.remove(feed)
            if not audience:
                del self._audiences[job_id]
                self._subscriber.unsubscribe(keys.EVENTS + job_id)

    async def _subscribe(self, channel: str, feed: Feed) -> bool:
        confirmed = False
        try:
            confirmed = await self._subscriber.subscribe(channel, feed.deliver)
        finally:
            if not confirmed:
                self._subscriber.unsubscribe(channel)
        return confirmed

    def _open_audience(self, job_id: str) -> tuple[set[Feed], asyncio.Future[bool]]:
        audience: set[Feed] = set()

        def deliver(message: bytes | None) -> None:
            for feed in audience:
                feed.deliver(message)

        self._audiences[job_id] = audience, self._subscriber.subscribe(keys.EVENTS + job_id, deliver)
        return self._audiences[job_id]

    async def _enqueue(self, job: Job, cache_key: str | None, pod: str, keep_s: float = 0) -> None:
        settings, affinity = self.settings, affinity_of(job, cache_key)
        verdict, wait_ms = await self.scripts.run(
            "enqueue",
            *(job.id, seal(job), job.model, job.tenant, pod, max(job.choices, 1)),
            *(affinity.wants, affinity.leaves),
            settings.max_queue,
            math.ceil(settings.max_queue / max(len(settings.api_key), 1)),
            _MINUTE_MS / settings.requests_per_minute if settings.requests_per_minute else 0,
            int(settings.tokens_per_minute is not None),
            *(keep_s * 1000, settings.queue_timeout * 1000),
        )
        if verdict == b"unknown_model":
            raise unknown_model(job.model, [model.name for model in await read_fleet(self.scripts)])
        if verdict != b"ok":
            raise too_many(verdict.decode(), wait_ms, settings)

    async def _release(self) -> None:
        while True:
            args = await self._releases.get()
            while True:
                with contextlib.suppress(RedisError):
                    await self.scripts.run("release", *args)
                    break
                await asyncio.sleep(TICK_S / 4)
            self._releases.task_done()
