"""How a process is told to stop, and how its background tasks end with it."""

import asyncio
import signal
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager
from typing import Any


class Shutdown:
    def __init__(self) -> None:
        self.asked = asyncio.Event()
        self.overdue = asyncio.Event()
        """The grace period is over."""
        self.grace_s = 0.0

    def ask(self, grace_s: float) -> None:
        self.grace_s = grace_s
        self.asked.set()
        asyncio.get_running_loop().call_later(grace_s, self.overdue.set)

    @classmethod
    def on_signals(cls, grace_s: float) -> "Shutdown":
        """SIGTERM comes from a supervisor, which waits. Ctrl-C comes from a person, who does not."""
        shutdown, loop = cls(), asyncio.get_running_loop()
        loop.add_signal_handler(signal.SIGTERM, shutdown.ask, grace_s)
        loop.add_signal_handler(signal.SIGINT, shutdown.ask, 0)
        loop.add_signal_handler(signal.SIGHUP, shutdown.ask, 0)
        return shutdown


@asynccontextmanager
async def running(*coroutines: Coroutine[Any, Any, None]) -> AsyncIterator[None]:
    """Run these beside a block. If one of them fails, so does the block."""
    try:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(coroutine) for coroutine in coroutines]
            try:
                yield
            finally:
                await cancel_all(tasks)
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None


async def cancel_all(tasks: list[asyncio.Task[Any]]) -> None:
    """Cancel until the tasks end. A single cancellation can get lost in a task's error or timeout."""
    interrupted: asyncio.CancelledError | None = None
    while pending := [task for task in tasks if not task.done()]:
        for task in pending:
            task.cancel()
        try:
            await asyncio.wait(pending, timeout=0.5)
        except asyncio.CancelledError as error:
            interrupted = error
    if interrupted:
        raise interrupted
