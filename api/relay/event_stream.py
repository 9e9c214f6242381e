"""One job's events as a pod reads them: in order, each once, whatever pub/sub has lost."""

import asyncio
import contextlib
import time
from collections import deque

from redis.exceptions import RedisError

from api.relay.timings import Timings
from shared.errors import RelayError
from shared.protocol.events import Event, Failure, Usage
from shared.redis.event_log import BEFORE_FIRST, PAGE, UNREADABLE, Entry, read_page
from shared.redis.jobs import Progress
from shared.redis.scripts import Scripts

# The buffer for a slow client. Entries past it are dropped, and read from the event log later.
_MAILBOX_BYTES = 256 * 1024
_RETRY_S = 0.1


class EventStream:
    def __init__(self, scripts: Scripts, job_id: str, model: str, *, computes: bool = True) -> None:
        self.job_id = job_id
        self.model = model
        self.computes = computes
        """False for a job that only tokenizes, which counts neither as usage nor in the model's metrics."""
        self.finished = False
        self.timings = Timings()
        self.alive_at = self.probed_at = time.monotonic()
        """When a worker was last known to have the job, and when Redis was last asked."""
        self._scripts = scripts
        self._last = BEFORE_FIRST
        self._mailbox: deque[bytes] = deque()
        self._mailbox_bytes = 0
        self._check_log = False
        self._job_is_gone = False
        self._error: RelayError | None = None
        self._wake = asyncio.Event()

    @property
    def worker(self) -> str | None:
        """The worker that started the job last."""
        starts = self.timings.starts
        return starts[-1][1].worker if starts else None

    @property
    def tokens(self) -> int:
        return self.timings.total_tokens

    def deliver(self, message: bytes | None) -> None:
        if message is not None:
            self.alive_at = time.monotonic()
        if message is None or self._mailbox_bytes > _MAILBOX_BYTES:
            self._check_log = True
        else:
            self._mailbox.append(message)
            self._mailbox_bytes += len(message)
        self._wake.set()

    def observe(self, progress: Progress) -> None:
        """Apply a probe of a silent job. If pub/sub drops the last entry, no gap would reveal that."""
        if progress.phase != "waiting":
            self.alive_at = time.monotonic()
        self._job_is_gone = progress.phase == "ended"
        if self._job_is_gone or progress.log_length > self._last.number:
            self.deliver(None)

    def fail(self, error: RelayError) -> None:
        self._error = self._error or error
        self._wake.set()

    async def read(self, timeout_s: float | None = None) -> list[Event]:
        """The next events, or none after the timeout. A job that fails raises, after its other events."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(timeout_s):
                while not (events := self._take_mail()):
                    if self._error:
                        raise self._error
                    if self._check_log:
                        await self._read_log()
                    else:
                        self._wake.clear()
                        await self._wake.wait()
                return events
        return []

    def _take_mail(self) -> list[Event]:
        events: list[Event] = []
        while self._mailbox:
            entry = Entry.decode(self._mailbox.popleft())
            if not entry.number:
                self.fail(UNREADABLE.error())
            elif entry.number > self._last.number + 1:
                self._check_log = True
            elif entry.number > self._last.number:
                events += self._accept(entry)
        self._mailbox_bytes = 0
        return events

    async def _read_log(self) -> None:
        job_was_gone = self._job_is_gone
        self._check_log = False
        try:
            entries = await read_page(self._scripts, self.job_id, self._last.number)
        except RedisError:
            self._check_log = True
            await asyncio.sleep(_RETRY_S)
            return
        except asyncio.CancelledError:
            self._check_log = True
            raise
        self._mailbox.extendleft(entry.encode() for entry in reversed(entries))
        if len(entries) == PAGE or (job_was_gone and entries):
            self._check_log = True
        if job_was_gone and not entries:
            self.fail(_lost())

    def _accept(self, entry: Entry) -> list[Event]:
        if not self._last.precedes(entry):
            self.fail(_lost())  # Redis lost what the client has seen, and another worker wrote on from there.
            return []
        self._last = entry
        events = entry.read()
        self.timings.record(events)
        if isinstance(last := events[-1], Failure):
            self.fail(last.error())
            return events[:-1]
        self.finished = isinstance(last, Usage)
        return events


def _lost() -> RelayError:
    return RelayError(503, "Redis lost the state of this request. Send it again.", code="state_lost")
