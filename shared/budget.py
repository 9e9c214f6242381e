"""The CPU time that one request may take before and beside the model."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from shared.errors import RelayError

REQUEST_CPU_S = 5.0


class Budget:
    """Work that runs `with budget.charged()` calls `checkpoint` often, and is stopped there."""

    def __init__(self, limit_s: float = REQUEST_CPU_S) -> None:
        self.limit_s = limit_s
        self.spent_s = 0.0

    @contextmanager
    def charged(self) -> Iterator[None]:
        """Count this thread's CPU time against the budget."""
        started = time.thread_time()
        token = _running.set((self, started))
        try:
            yield
        finally:
            _running.reset(token)
            self.spent_s += time.thread_time() - started


_running: ContextVar[tuple[Budget, float] | None] = ContextVar("budget", default=None)


@contextmanager
def budgeted() -> Iterator[None]:
    """Run under the caller's budget, or else under a new one."""
    if _running.get():
        yield
    else:
        with Budget().charged():
            yield


def checkpoint() -> None:
    if running := _running.get():
        budget, started = running
        if budget.spent_s + time.thread_time() - started > budget.limit_s:
            message = f"The request's schemas are over the limit on compile time of {budget.limit_s:g} s."
            raise RelayError(400, message)
