"""A pod's side of the queue: it submits jobs, watches over them, and clears them away."""

import asyncio
import contextlib
import logging
import math
import secrets
import time
from collections.abc import AsyncIterator

from redis.asyncio import Redis
from redis.exceptions import OutOfMemoryError, RedisError

from api.affinity import affinity_of
from api.detached import Detached
from api.feed import Feed
from shared import keys
from shared.connection import describe
from shared.envelope import seal
from shared.errors import RelayError
from shared.fleet import read_fleet
from shared.job import Detokenize, Job, Tokenize
from shared.pubsub import Subscriber
from shared.scripts import Argument, Scripts
from shared.settings import ApiSettings
from shared.shutdown import running

logger = logging.getLogger(__name__)

TICK_S = 1.0
SILENCE_S = 3.0
OUTAGE_S = 30.0
_PROBE_PAGE = 500
_MINUTE_MS = 60_000


class Relay:
    def __init__(self, redis: Redis, settings: ApiSettings) -> None:
        self.scripts = Scripts(redis)
        self.settings = settings
        self._ms_per_token = _MINUTE_MS / settings.tokens_per_minute if settings.tokens_per_minute else 0
        self.detached = Detached(self.scripts, self._ms_per_token)
        self._pod = secrets.token_hex(8)
        self._subscriber = Subscriber(redis)
        self._feeds: set[Feed] = set()
        self._audiences: dict[str, tuple[set[Feed], asyncio.Future[bool]]] = {}
        """By job id, the feeds that follow a detached job, and their one subscription."""
        self._releases: asyncio.Queue[tuple[Argument, ...]] = asyncio.Queue()
        self._closed_with: RelayError | None = None

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        await self._announce()
        async with running(
            self._subscriber.run(), self._keep_watch(), self._release(), self._tend_detached()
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
            await self._enqueue(job, cache_key, self._pod)
            self._watch(feed)
            yield feed
        finally:
            self._feeds.discard(feed)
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
            self._watch(feed)
            yield feed
        finally:
            self._feeds.discard(feed)
            audience.remove(feed)
            if not audience:
                del self._audiences[job_id]
                self._subscriber.unsubscribe(keys.EVENTS + job_id)

    def close(self, error: RelayError) -> None:
        """End every request, also one that is just being submitted."""
        self._closed_with = error
        for feed in self._feeds:
            feed.fail(error)

    def _watch(self, feed: Feed) -> None:
        self._feeds.add(feed)
        if self._closed_with:
            raise self._closed_with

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
            raise _too_many(verdict.decode(), wait_ms, settings)

    async def _release(self) -> None:
        while True:
            args = await self._releases.get()
            while True:
                with contextlib.suppress(RedisError):
                    await self.scripts.run("release", *args)
                    break
                await asyncio.sleep(TICK_S / 4)
            self._releases.task_done()

    async def _announce(self) -> None:
        await self.scripts.run("announce", self._pod, *self.settings.declare_model)

    async def _keep_watch(self) -> None:
        down_since: float | None = None
        while True:
            await asyncio.sleep(TICK_S)
            try:
                await self._announce()
                await self._probe_silent_jobs()
                down_since = None
            except RedisError as error:
                if down_since is None:
                    down_since = time.monotonic()
                    logger.warning("cannot reach Redis, and will keep trying: %s", describe(error))
                if time.monotonic() - down_since > OUTAGE_S:
                    for feed in self._feeds:
                        feed.fail(redis_unavailable())

    async def _probe_silent_jobs(self) -> None:
        now, timeout = time.monotonic(), self.settings.queue_timeout
        silent = [
            feed
            for feed in self._feeds
            if now - max(feed.alive_at, feed.probed_at) > SILENCE_S or now - feed.alive_at > timeout
        ]
        for start in range(0, len(silent), _PROBE_PAGE):
            page = silent[start : start + _PROBE_PAGE]
            answers = await self.scripts.run("probe", *(feed.job_id for feed in page))
            for feed, (phase, log_length) in zip(page, answers, strict=True):
                feed.probed_at = now
                feed.observe(phase, log_length)
        own = [feed for feed in silent if feed.job_id not in self._audiences]
        if overdue := [feed for feed in own if now - feed.alive_at > timeout]:
            staffed = await self._staffed_models()
            for feed in overdue:
                feed.fail(_waited_in_vain(feed.model, feed.model in staffed, timeout))

    async def _tend_detached(self) -> None:
        while True:
            await asyncio.sleep(TICK_S)
            with contextlib.suppress(RedisError):  # `_keep_watch` reports it.
                while jobs := await self.detached.due():
                    staffed = await self._staffed_models()
                    for job in jobs:
                        if model := job.waits_for:
                            error = _waited_in_vain(model, model in staffed, self.settings.queue_timeout)
                            await self.detached.end(job.job_id, error)
                        await self.detached.settle(job.job_id, job.tenant)

    async def _staffed_models(self) -> set[str]:
        return {model.name for model in await read_fleet(self.scripts) if model.workers}


def redis_unavailable(cause: Exception | None = None) -> RelayError:
    trouble = "is out of memory" if isinstance(cause, OutOfMemoryError) else "cannot be reached"
    return RelayError(503, f"The server's Redis {trouble}.", code="redis_unavailable", retry_after_s=1)


def unknown_model(name: str, known: list[str]) -> RelayError:
    offer = f"The known models are: {', '.join(known)}." if known else "No worker has registered a model."
    return RelayError(
        404, f"The model {name!r} does not exist. {offer}", param="model", code="model_not_found"
    )


def _too_many(verdict: str, wait_ms: int, settings: ApiSettings) -> RelayError:
    retry_after_s = math.ceil(wait_ms / 1000)
    if verdict == "queue_full":
        message = f"The queue is full, with {settings.max_queue} requests waiting."
        return RelayError(429, message, code="queue_full", retry_after_s=retry_after_s)
    limit = settings.tokens_per_minute if verdict == "tokens" else settings.requests_per_minute
    message = f"This key has used its {limit} {verdict} per minute."
    return RelayError(429, message, code="rate_limit_exceeded", retry_after_s=retry_after_s)


def _waited_in_vain(model: str, has_workers: bool, timeout_s: float) -> RelayError:
    why = f"All workers for {model!r} were busy" if has_workers else f"No worker for {model!r} was alive"
    code = "queue_timeout" if has_workers else "no_worker"
    return RelayError(
        503, f"{why} during the {timeout_s:g} s that a request may wait.", code=code, retry_after_s=5
    )
