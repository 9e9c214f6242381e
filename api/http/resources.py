"""What a request costs a pod: memory while it lasts, and CPU in threads. Both are its key's to share."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Iterator
from contextvars import ContextVar
from typing import TypeVar

from starlette.types import Receive

from shared.errors import RelayError
from shared.limits.budget import Budget
from shared.limits.fair_semaphore import FairSemaphore
from shared.limits.fair_threads import FairThreadPool, while_wanted

T = TypeVar("T")

SMALL_BYTES = 64 * 1024
"""Up to this, a request waits for no memory and is parsed on the event loop."""
MAX_WAIT_S = 30.0
MAX_WAITERS = 128
_THREADS = 4


class Resources:
    """A pod's memory and threads. A key gets at most half of the memory, and one thread of each kind."""

    def __init__(self, memory_mb: float) -> None:
        self.arriving = FairSemaphore(int(memory_mb * 0.6e6), int(memory_mb * 0.3e6))
        """For the bytes of bodies that are not yet parsed."""
        self.parsed = FairSemaphore(int(memory_mb * 1e6), int(memory_mb * 0.5e6), int(memory_mb * 0.25e6))
        self.parsers = FairThreadPool("parse", _THREADS, 1)
        self.checkers = FairThreadPool("schemas", _THREADS, 1)
        self.decoders = FairThreadPool("pictures", 2, 1)


class Account:
    """One request's use of the resources, or that of one step of a batch."""

    def __init__(self, resources: Resources, tenant: str, receive: Receive | None = None) -> None:
        self.resources = resources
        self.tenant = tenant
        self.budget = Budget()
        self.is_large = False
        """Whether the request's body had to be parsed in a thread."""
        self._receive = receive
        self._held = {resources.arriving: 0, resources.parsed: 0}

    @contextlib.contextmanager
    def opened(self) -> Iterator[None]:
        token = _account.set(self)
        try:
            yield
        finally:
            _account.reset(token)
            for memory in self._held:
                self.release(memory)

    async def reserve(self, memory: FairSemaphore, size: int) -> None:
        """Waits for room. A request that is larger than a key's share takes all of that."""
        size = min(size, memory.each - self._held[memory])
        try:
            if memory.waiting(self.tenant) >= MAX_WAITERS:
                raise TimeoutError
            async with asyncio.timeout(MAX_WAIT_S):
                await memory.take(self.tenant, size, rank=size)
        except TimeoutError:
            message = "This pod has no room for another large request of this key (--request-memory-mb)."
            raise RelayError(429, message, code="rate_limit_exceeded") from None
        self._held[memory] += size

    def release(self, memory: FairSemaphore) -> None:
        if size := self._held[memory]:
            self._held[memory] = 0
            memory.give_back(self.tenant, size)

    async def while_wanted(self, work: Awaitable[T]) -> T:
        """Cancels the work if the client leaves. The body must have been read."""
        return await (while_wanted(work, until=_disconnect(self._receive)) if self._receive else work)

    async def run(self, threads: FairThreadPool, work: Callable[[], T]) -> T:
        return await self.while_wanted(threads.run(self.tenant, self.budget, work))

    async def parse(self, work: Callable[[], T]) -> T:
        self.is_large = True
        return await self.run(self.resources.parsers, work)


_account: ContextVar[Account] = ContextVar("account")


def current_account() -> Account:
    """The account of the request, or of the batch's step, that this task serves."""
    return _account.get()


async def off_event_loop(work: Callable[[], T]) -> T:
    """For work that grows with the request. That of a large one is done in a thread, within its budget."""
    account = _account.get(None)
    return await account.parse(work) if account and account.is_large else work()


def parsed_size(data: bytes, offset: int = 0) -> int:
    """About the memory that this JSON, or its piece from `offset` on, takes once it is parsed."""
    # One emoji makes Python store a whole string at four bytes a character, which matters for long ones.
    long_text = max(offset + len(data) - max(offset, 2**20), 0)
    return len(data) + 3 * long_text + 200 * (data.count(b"{") + data.count(b"[")) + 30 * data.count(b",")


async def _disconnect(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
