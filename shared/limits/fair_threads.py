"""Threads for the work that requests cause, shared so that no key can fill them."""

import asyncio
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from shared.limits.budget import Budget, ClientLeft, checkpoint
from shared.limits.fair_semaphore import FairSemaphore

T = TypeVar("T")


class FairThreadPool:
    def __init__(self, name: str, total: int, each: int) -> None:
        self._turns = FairSemaphore(total, each)
        self._threads = ThreadPoolExecutor(total, thread_name_prefix=name)

    async def run(self, tenant: str, budget: Budget, work: Callable[[], T]) -> T:
        """A key's request that has spent least goes first. If cancelled, the work stops at a checkpoint."""

        def charged() -> T:
            with budget.charged():
                checkpoint()
                return work()

        def end_turn(done: asyncio.Future[T]) -> None:
            self._turns.give_back(tenant, 1)
            if not done.cancelled():
                done.exception()  # Nobody else may be left to retrieve it.

        await self._turns.take(tenant, 1, budget.spent_s)
        working = asyncio.wrap_future(self._threads.submit(charged))
        working.add_done_callback(end_turn)
        try:
            return await asyncio.shield(working)
        except asyncio.CancelledError:
            budget.is_cancelled = True
            raise

    def close(self) -> None:
        """Waits for the work that is running."""
        self._threads.shutdown()


async def while_wanted(work: Awaitable[T], *, until: Awaitable[object]) -> T:
    """Cancels the work if `until` comes first, which stands for the client's leaving."""
    working, leaving = asyncio.ensure_future(work), asyncio.ensure_future(until)
    try:
        await asyncio.wait([working, leaving], return_when=asyncio.FIRST_COMPLETED)
        if not working.done():
            raise ClientLeft()
        return working.result()
    finally:
        working.cancel()
        leaving.cancel()
