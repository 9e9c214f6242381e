"""The one thread that runs a model: it takes commands from other threads, and steps while there is work."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from queue import SimpleQueue
from threading import Event as Signal
from threading import Thread
from typing import Generic, Protocol, TypeVar

from shared.protocol.events import Event, Usage
from shared.protocol.job import Priority
from shared.protocol.stats import WorkerStats


class Work(Protocol):
    """A job as an engine sees it."""

    priority: Priority
    opening: list[Event]
    """What is said before anything is computed."""

    @property
    def slots(self) -> int:
        """How many slots it still takes."""

    @property
    def finished(self) -> bool: ...

    def usage(self) -> Usage: ...

    def close(self) -> None:
        """End its reference cycles, so that its memory is freed at once. It cannot be used after this."""


W = TypeVar("W", bound=Work)


class Loop(ABC, Generic[W]):
    """Other threads call the public methods. The private ones run on the engine's thread."""

    def __init__(self) -> None:
        self._commands: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._step_began: float | None = None

    @property
    def busy_since(self) -> float | None:
        """When the model was given what it is now computing, on the monotonic clock."""
        return self._step_began

    @property
    def kv_full(self) -> bool:
        """Whether the KV pool has no room for another job, though slots are free."""
        return False

    def stats(self) -> WorkerStats:
        return WorkerStats()

    def prepare_hand_over(self) -> None:
        """Save what another worker needs to go on with the running jobs. It may block for a moment."""

    def close(self) -> None:
        """Called once the engine's thread has ended."""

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
        self._commands.put(partial(self._add, work))

    def abort(self, work: W) -> None:
        """Also closes the work."""
        self._commands.put(partial(self._remove, work))
        self._commands.put(work.close)

    def stop(self) -> None:
        self._commands.put(None)

    def _call(self, command: Callable[[], None], timeout_s: float) -> None:
        """Run a command on the engine's thread, and wait for it."""
        done = Signal()
        self._commands.put(command)
        self._commands.put(done.set)
        done.wait(timeout_s)

    def _run(self) -> None:
        while True:
            if self._is_idle() or not self._commands.empty():
                if (command := self._commands.get()) is None:
                    return
                command()
                del command  # Or an idle engine would keep its last job.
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
