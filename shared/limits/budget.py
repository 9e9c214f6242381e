"""The CPU time that one request may take before and beside the model."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from shared.errors import RelayError
from shared.limits.cpu_clock import cpu_time

POD_CPU_S = 3.0
POD_CPU_S_PER_SCHEMA = 0.015
"""Each schema adds twice a usual tool's cost to the budget, so that a long list of usual tools passes."""
WORKER_CPU_S = 20.0
"""A worker does a pod's work on schemas again, and also renders, tokenizes and compiles the grammar."""


class Budget:
    """Work that runs `with budget.charged()` calls `checkpoint` often, and is stopped there."""

    def __init__(self, limit_s: float = POD_CPU_S) -> None:
        self.limit_s = limit_s
        self.spent_s = 0.0
        self.is_cancelled = False
        """Set from any thread, once nobody waits for the result."""

    @contextmanager
    def charged(self) -> Iterator[None]:
        """Count this thread's CPU time against the budget."""
        started = cpu_time()
        token = _running.set((self, started))
        try:
            yield
        finally:
            _running.reset(token)
            self.spent_s += cpu_time() - started


_running: ContextVar[tuple[Budget, float] | None] = ContextVar("budget", default=None)


class OverBudget(RelayError):
    def __init__(self, limit: str) -> None:
        advice = "Send fewer or simpler tools, schemas and patterns, or fewer messages."
        super().__init__(
            400, f"The request is over the limit of {limit}. {advice}", code="request_too_complex"
        )


class ClientLeft(RelayError):
    def __init__(self) -> None:
        super().__init__(499, "The client left.")


@contextmanager
def budgeted() -> Iterator[None]:
    """Run under the caller's budget, or else under a new one."""
    if _running.get():
        yield
    else:
        with Budget().charged():
            yield


def remaining_s() -> float:
    if not (running := _running.get()):
        return math.inf
    budget, started = running
    return budget.limit_s - budget.spent_s - (cpu_time() - started)


def charge(seconds: float) -> None:
    """Count work that was done elsewhere: in another process, or earlier for a cache."""
    if running := _running.get():
        running[0].spent_s += seconds
    checkpoint()


def checkpoint() -> None:
    if running := _running.get():
        if running[0].is_cancelled:
            raise ClientLeft()
        if remaining_s() < 0:
            raise OverBudget(f"{running[0].limit_s:.2g} s of CPU beside the model")
