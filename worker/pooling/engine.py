"""Each step is: pack inputs of all running jobs into a batch, run it, and hand each job its rows.

A small model's threads spend much of a batch waiting for each other. So while there is work for more than
one batch, the backend's replicas each run their own, on their part of the cores.
"""

import time
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial

import numpy as np

from shared.errors import RelayError
from shared.protocol.events import Event, Failure
from shared.protocol.stats import WorkerStats
from worker.engine.loop import Loop
from worker.pooling.backend import Backend, Pooled
from worker.pooling.scheduler import Batch, InputChunk, Scheduler
from worker.pooling.work import Pooling


class PoolingEngine(Loop[Pooling]):
    def __init__(self, backend: Backend) -> None:
        super().__init__()
        self._backend = backend
        self._scheduler = Scheduler(backend.capacity)
        self._threads = ThreadPoolExecutor(thread_name_prefix="replica")
        self._running: dict[Backend, float] = {}
        """The replicas that have a batch, and since when."""
        self._computed_tokens = 0

    @property
    def busy_since(self) -> float | None:
        return min(self._running.copy().values(), default=super().busy_since)

    def stats(self) -> WorkerStats:
        return WorkerStats(prefilled_tokens_total=self._computed_tokens)

    def _run(self) -> None:
        with self._threads:  # The model must not be freed under a replica.
            super()._run()

    def _is_idle(self) -> bool:
        tokens = self._scheduler.next_input
        return not tokens or (bool(self._running) and not self._free_replica(tokens))

    def _add(self, job: Pooling) -> None:
        self._scheduler.add(job)
        self._emit(job, list(job.opening))

    def _remove(self, job: Pooling) -> None:
        self._scheduler.remove(job)

    def _step(self) -> None:
        replica, began = self._free_replica(self._scheduler.next_input), time.monotonic()
        match work := self._scheduler.plan():
            case InputChunk():
                row = self._backend.embed_part(work.tokens, work.position)
                self._count(len(work.tokens), began)
                if work.is_last:
                    self._deliver(work.job, work.index, row[np.newaxis])
            case Batch() if replica and (self._running or self._scheduler.next_input):
                self._running[replica] = began
                self._threads.submit(_embed, replica, work.inputs).add_done_callback(
                    lambda rows: self._commands.put(partial(self._collect, replica, work, rows))
                )
            case Batch():
                self._hand_out(work, _embed(self._backend, work.inputs), began)

    def _free_replica(self, tokens: list[int]) -> Backend | None:
        free = (replica for replica in self._backend.replicas if replica not in self._running)
        return next((replica for replica in free if len(tokens) <= replica.capacity.context), None)

    def _collect(self, replica: Backend, batch: Batch, rows: Future[Pooled]) -> None:
        self._hand_out(batch, rows.result(), self._running.pop(replica))

    def _hand_out(self, batch: Batch, rows: Pooled, began: float) -> None:
        self._count(sum(map(len, batch.inputs)), began)
        start = 0
        for job, indexes in batch.indexes.items():
            self._deliver(job, indexes.start, rows[start : start + len(indexes)])
            start += len(indexes)

    def _count(self, tokens: int, began: float) -> None:
        self._computed_tokens += tokens
        self._scheduler.note_pace(tokens, time.monotonic() - began)

    def _deliver(self, job: Pooling, first: int, rows: Pooled) -> None:
        if job not in self._scheduler.jobs:  # It was cancelled or has failed meanwhile.
            return
        try:
            self._emit(job, job.accept(first, rows))
        except RelayError as error:
            self._remove(job)
            job.emit([Failure.of(error)])

    def _emit(self, job: Pooling, events: list[Event]) -> None:
        if job.finished:
            self._remove(job)
            events.append(job.usage())
        if events:
            job.emit(events)


def _embed(backend: Backend, inputs: list[list[int]]) -> Pooled:
    rows = backend.embed(inputs)
    if len(inputs) > 1 and not np.isfinite(rows).all():
        # One input's overflow spreads to its neighbours, as masking it only multiplies it by zero.
        return np.concatenate([backend.embed([tokens]) for tokens in inputs])
    return rows
