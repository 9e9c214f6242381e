"""The disk tier: threads around a directory, so that a slow or broken disk never holds up the engine."""

import contextlib
import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from queue import Empty, SimpleQueue
from typing import TypeVar

from worker.cache.directory import Directory
from worker.cache.keys import Blob, Key
from worker.cache.ram import Entry, RamTier

logger = logging.getLogger(__name__)

PATIENCE_S = 2.0
"""How long a request waits for one read, and after how long a disk counts as hung."""

_READERS = 2
_IDLE_S = 1.0
_MEND_EVERY_S = 60  # Prompts that outgrow the disk would otherwise cycle through it without end.
_MAX_QUEUED_JOBS = 4096

T = TypeVar("T")
_Jobs = SimpleQueue[Callable[[], object] | None]


class DiskTier:
    """Its threads are daemons: a process must be able to exit while one is stuck in a dead mount."""

    def __init__(self, directory: Directory, backlog_bytes: int) -> None:
        self.directory = directory
        self._backlog = RamTier(backlog_bytes)
        """What waits to be written. It can be read meanwhile."""
        self._written = threading.Condition()
        self._reads: _Jobs = SimpleQueue()
        self._writes: _Jobs = SimpleQueue()
        self._reading_since: dict[int, float] = {}
        self._is_failing = False
        for work in (self._run_writes, *[self._run_reads] * _READERS):
            threading.Thread(target=work, name="cache-disk", daemon=True).start()

    @property
    def is_hung(self) -> bool:
        began = list(self._reading_since.values())
        return len(began) == _READERS and time.monotonic() - max(began) > PATIENCE_S

    def in_thread(self, work: Callable[[], T]) -> Future[T]:
        """Runs work that reads the disk through `has`, `offsets` or `read`."""
        future: Future[T] = Future()

        def run() -> None:
            if future.set_running_or_notify_cancel():
                future.set_result(work())

        self._reads.put(run)
        return future

    def has(self, key: Key) -> bool:
        return self._backlog.get(key) is not None or self.directory.has(key)

    def offsets(self, parent: str) -> set[int]:
        return self._backlog.offsets(parent) | self.directory.offsets(parent)

    def read(self, key: Key) -> Blob | None:
        entry = self._backlog.get(key)
        return entry.data if entry else self.directory.read(key)

    def write(self, entry: Entry, wait_s: float = 0) -> bool:
        """Queue an entry. False means that the disk is too far behind, and that the entry was dropped."""
        backlog = self._backlog

        def has_room() -> bool:
            return not backlog.size_bytes or backlog.size_bytes + len(entry.data) <= backlog.limit_bytes

        with self._written:
            if not self._written.wait_for(has_room, wait_s):
                return False
            backlog.add(entry)
        entry.on_disk = True
        self._writes.put(partial(self._write, entry.key))
        return True

    def touch(self, pieces: list[tuple[Key, Entry | None]], *, mends: bool) -> None:
        """Mark files as used. The last is the most recent. Each key comes with its entry in RAM, if any.

        A sweep may have deleted an entry's file. With `mends` it is written again now, else when it is due.
        """
        now_ns = time.time_ns()

        def touch_all() -> None:
            now = time.monotonic()
            for n, (key, entry) in enumerate(pieces):
                is_gone = not self.directory.touch(key, now_ns + n) and not self._backlog.get(key)
                if is_gone and entry and entry.on_disk and now >= entry.may_mend_at:
                    entry.on_disk = False
                    entry.may_mend_at = now + _MEND_EVERY_S
                    if mends and self.write(entry):
                        self._write(key)  # Now, since a flush may be next in the queue.

        self._queue(touch_all)

    def remove(self, key: Key) -> None:
        self._queue(partial(self.directory.remove, key))

    def flush(self, timeout_s: float) -> None:
        """Wait for what has been queued so far."""
        done = threading.Event()
        self._writes.put(done.set)
        done.wait(timeout_s)

    def close(self) -> None:
        for jobs in (self._writes, *[self._reads] * _READERS):
            jobs.put(None)

    def _queue(self, job: Callable[[], object]) -> None:
        if self._writes.qsize() < _MAX_QUEUED_JOBS:
            self._writes.put(job)

    def _write(self, key: Key) -> None:
        if entry := self._backlog.get(key):
            try:
                self.directory.write(key, entry.data, entry.used_ns)
                self._is_failing = False
            except OSError as error:
                entry.on_disk = False
                if not self._is_failing:
                    logger.warning(
                        "cannot write the prompt cache in %s: %s", self.directory.folder, error.strerror
                    )
                self._is_failing = True
            with self._written:
                self._backlog.remove(key)
                self._written.notify_all()

    def _run_writes(self) -> None:
        while True:
            with contextlib.suppress(OSError):  # The next write reports it.
                self.directory.sweep_if_due()
            with contextlib.suppress(Empty):
                if (job := self._writes.get(timeout=_IDLE_S)) is None:
                    return
                job()

    def _run_reads(self) -> None:
        while job := self._reads.get():
            self._reading_since[threading.get_ident()] = time.monotonic()
            job()
            del self._reading_since[threading.get_ident()]
