"""A pod's watchdog: it times out jobs that wait too long, and notices those that end in silence."""

import asyncio
import contextlib
import logging
import secrets
import time

from redis.exceptions import RedisError

from api.relay.background import BackgroundJobs
from api.relay.errors import queue_timeout, redis_unavailable
from api.relay.event_stream import EventStream
from shared.errors import RelayError
from shared.redis.background import due
from shared.redis.connection import describe
from shared.redis.fleet import announce
from shared.redis.jobs import probe, why_waiting
from shared.redis.scripts import Scripts
from shared.settings import ApiSettings

logger = logging.getLogger(__name__)

_PROBE_PAGE = 500


class Watchdog:
    def __init__(self, scripts: Scripts, settings: ApiSettings, background: BackgroundJobs) -> None:
        self.pod = secrets.token_hex(8)
        self._scripts = scripts
        self._express = Scripts(scripts.redis, scripts.timers)
        """For the registration alone, which must not wait for a connection behind a burst of requests."""
        self._timers = scripts.timers
        self._settings = settings
        self._background = background
        self._streams: dict[EventStream, bool] = {}
        """For each stream, whether this pod submitted the job and so must time it out."""
        self._closed_with: RelayError | None = None

    def add(self, stream: EventStream, *, is_own: bool) -> None:
        self._streams[stream] = is_own
        if self._closed_with:
            raise self._closed_with

    def discard(self, stream: EventStream) -> None:
        self._streams.pop(stream, None)

    def close(self, error: RelayError) -> None:
        """End every request, also one that is just being submitted."""
        self._closed_with = error
        for stream in self._streams:
            stream.fail(error)

    async def announce(self) -> None:
        await announce(self._express, self._settings.declare_model, self.pod)

    async def stay_registered(self) -> None:
        down_since: float | None = None
        while True:
            await asyncio.sleep(self._timers.watchdog_s)
            try:
                await self.announce()
                down_since = None
            except RedisError as error:
                if down_since is None:
                    down_since = time.monotonic()
                    logger.warning("cannot reach Redis, and will keep trying: %s", describe(error))
                if time.monotonic() - down_since > self._timers.outage_s:
                    for stream in self._streams:
                        stream.fail(redis_unavailable())

    async def watch_streams(self) -> None:
        while True:
            await asyncio.sleep(self._timers.watchdog_s)
            with contextlib.suppress(RedisError):  # `stay_registered` reports it.
                await self._probe_silent_jobs()

    async def watch_background_jobs(self) -> None:
        while True:
            await asyncio.sleep(self._timers.watchdog_s)
            with contextlib.suppress(RedisError):  # `stay_registered` reports it.
                while jobs := await due(self._scripts):
                    for job in jobs:
                        if model := job.waits_for:
                            await self._background.end(job.job_id, await self._timeout_of(job.job_id, model))
                        await self._background.settle(job.job_id, job.tenant)

    async def _probe_silent_jobs(self) -> None:
        now, timeout = time.monotonic(), self._settings.queue_timeout
        silent = [
            stream
            for stream in self._streams
            if now - max(stream.alive_at, stream.probed_at) > self._timers.silence_s
            or now - stream.alive_at > timeout
        ]
        for start in range(0, len(silent), _PROBE_PAGE):
            page = silent[start : start + _PROBE_PAGE]
            answers = await probe(self._scripts, [stream.job_id for stream in page])
            for stream, progress in zip(page, answers, strict=True):
                stream.probed_at = now
                stream.observe(progress)
        overdue = [
            stream for stream in silent if self._streams.get(stream) and now - stream.alive_at > timeout
        ]
        for stream in overdue:
            stream.fail(await self._timeout_of(stream.job_id, stream.model))

    async def _timeout_of(self, job_id: str, model: str) -> RelayError:
        return queue_timeout(
            model, await why_waiting(self._scripts, job_id, model), self._settings.queue_timeout
        )
