"""Carries the events of all running jobs to Redis, many in one call."""

import asyncio
import contextlib

from redis.exceptions import RedisError

from shared.protocol.events import Delta, Event, Failure, Started
from shared.redis.event_log import Append, append
from shared.redis.scripts import Scripts
from worker.queue.lease import Lease

# On a CPU, each trip through Redis and the API takes time from the model. So tokens that come faster than
# this travel together, still one event each. A job's first token and its end never wait.
_LINGER_S = 0.05
_HEAD_START_S = 0.005
_RETRY_S = 0.1

_OVERDRAWN = Failure(
    429,
    "The answer was ended, as this key's running answers are more than a minute past its tokens per minute.",
    code="rate_limit_exceeded",
)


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
                unlogged = lease.unlogged()
                appends += unlogged
                writers += [lease] * len(unlogged)
        if not appends:
            return
        try:
            receipts = await append(self._scripts, appends)
        except RedisError:  # The heartbeat reports it. Appending an entry twice is harmless.
            self._due.update(writers)
            await asyncio.sleep(_RETRY_S)
            return
        for lease, receipt in dict(zip(writers, receipts, strict=True)).items():
            if (length := receipt.log_length) is None:
                lease.ended.set()
                continue
            if receipt.overdrawn and not lease.complete:
                self.post(lease, [_OVERDRAWN])
            lease.logged = length
            if length < len(lease.entries):
                self._due.add(lease)
            elif lease.complete:
                lease.ended.set()
