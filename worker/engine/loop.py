"""The one thread that runs a model: it takes orders from other threads, and steps while there is work."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from queue import SimpleQueue
from threading import Thread
from typing import Generic, Protocol, TypeVar

from shared.protocol.events import Usage
from shared.protocol.stats import WorkerStats


class Work(Protocol):
    """A job as an engine sees it."""

    bulk: bool

    @property
    def finished(self) -> bool: ...

    def usage(self) -> Usage: ...


W = TypeVar("W", bound=Work)


class Loop(ABC, Generic[W]):
    """Its public side is for other threads. The rest belongs to its own."""

    def __init__(self) -> None:
        self._orders: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._step_began: float | None = None

    @property
    def busy_since(self) -> float | None:
        """When the model was given what it is now computing, on the monotonic clock."""
        return self._step_began

    @property
    def crowded(self) -> bool:
        """Whether it has no room for another job, though slots are free."""
        return False

    def stats(self) -> WorkerStats:
        return WorkerStats()

    def start(self, on_crash: Callable[[Exception], None]) -> Thread:
        def run() -> None:
            try:
                self._run()
            except Exception as error:
                on_crash(error)

        thread = Thread(target=run, name="engine", daemon=True)
        thread.start()
        return thread

    def submit(self, work: W) -> None:
        self._orders.put(partial(self._add, work))

    def abort(self, work: W) -> None:
        self._orders.put(partial(self._remove, work))

    def stop(self) -> None:
        self._orders.put(None)

    def _run(self) -> None:
        while True:
            if self._is_idle() or not self._orders.empty():
                if (order := self._orders.get()) is None:
                    return
                order()
            else:
                self._step_began = time.monotonic()
                self._step()
                self._step_began = None

    @abstractmethod
    def _is_idle(self) -> bool: ...

    @abstractmethod
    def _add(self, work: W) -> None: ...

    @abstractmethod
    def _remove(self, work: W) -> None: ...

    @abstractmethod
    def _step(self) -> None: ...
