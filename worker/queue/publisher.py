"""Carries the events of all running jobs to Redis, many in one call."""

import asyncio
import contextlib

from redis.exceptions import RedisError

from shared.protocol.events import Delta, Event, Started
from shared.redis.event_log import PAGE, Append, append
from shared.redis.scripts import Scripts
from worker.queue.lease import Lease

# On a CPU, each trip through Redis and the API takes time from the model. So tokens that come faster than
# this travel together, still one event each. A job's first token and its end never wait.
_LINGER_S = 0.05
_HEAD_START_S = 0.005
_RETRY_S = 0.1


class Publisher:
    def __init__(self, scripts: Scripts) -> None:
        self._scripts = scripts
        self._loop = asyncio.get_running_loop()
        self._due: set[Lease] = set()
        self._wake = asyncio.Event()
        self._asleep = False

    def post(self, lease: Lease, events: list[Event]) -> None:
        """May be called from any thread."""
        lease.pending += events
        self._due.add(lease)
        last = events[-1]
        is_routine = isinstance(last, Delta) and lease.sent_first_token
        if isinstance(last, Delta) and (last.text or last.reasoning or last.calls):
            lease.sent_first_token = True
        if isinstance(last, Started):  # Wait, so that a short prefill's first token travels with it.
            self._loop.call_soon_threadsafe(self._loop.call_later, _HEAD_START_S, self._wake.set)
        elif self._asleep or not is_routine:
            self._asleep = False
            self._loop.call_soon_threadsafe(self._wake.set)

    async def run(self) -> None:
        while True:
            # Announce the sleep before looking, or an event posted in between would wake nobody.
            self._asleep = True
            if not self._due:
                await self._wake.wait()
            self._asleep = False
            self._wake.clear()
            await self._flush()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_LINGER_S):
                    await self._wake.wait()

    async def _flush(self) -> None:
        leases = [self._due.pop() for _ in range(len(self._due))]
        writers: list[Lease] = []
        appends: list[Append] = []
        for lease in leases:
            if not lease.ended.is_set():
                lease.pack()
                for entry in lease.entries[lease.logged : lease.logged + PAGE]:
                    is_last = lease.complete and entry is lease.entries[-1]
                    appends.append(Append(lease.job_id, lease.token, entry, is_last))
                    writers.append(lease)
        if not appends:
            return
        try:
            lengths = await append(self._scripts, appends)
        except RedisError:  # The heartbeat reports it. Appending an entry twice is harmless.
            self._due.update(writers)
            await asyncio.sleep(_RETRY_S)
            return
        for lease, length in dict(zip(writers, lengths, strict=True)).items():
            if length is None:
                lease.ended.set()
                continue
            lease.logged = length
            if length < len(lease.entries):
                self._due.add(lease)
            elif lease.complete:
                lease.ended.set()
