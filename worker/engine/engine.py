"""The one thread that runs the model. Each step is: pick a batch, decode it, sample from it."""

import logging
import time
from collections.abc import Callable
from functools import partial
from queue import SimpleQueue
from threading import Thread

from shared.errors import RelayError
from shared.events import Failure
from shared.stats import WorkerStats
from worker.engine.backend import Backend, Logits
from worker.engine.scheduler import Scheduler
from worker.engine.sequence import Generation, Sequence

logger = logging.getLogger(__name__)

# How long a chunk of someone else's prompt should hold up running streams.
_PAUSE_S = 0.5
# Smaller chunks would cost more for each token than they save in pause.
_LEAST_CHUNK = 32


class Engine:
    """Its public side is for other threads. The rest belongs to its own."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._scheduler = Scheduler(backend)
        self._orders: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._chunk = _LEAST_CHUNK
        self._generated_tokens = 0
        self._used_tokens = 0
        self.step_began: float | None = None

    @property
    def crowded(self) -> bool:
        return self._scheduler.crowded

    def stats(self) -> WorkerStats:
        return WorkerStats(
            kv_tokens=self._backend.capacity.kv_tokens,
            kv_used_tokens=self._used_tokens,
            generated_tokens_total=self._generated_tokens,
            preemptions_total=self._scheduler.preemptions,
        )

    def start(self, on_crash: Callable[[Exception], None]) -> Thread:
        def run() -> None:
            try:
                self._run()
            except Exception as error:
                on_crash(error)

        thread = Thread(target=run, name="engine", daemon=True)
        thread.start()
        return thread

    def submit(self, generation: Generation) -> None:
        self._orders.put(partial(self._add, generation))

    def abort(self, generation: Generation) -> None:
        self._orders.put(partial(self._remove, generation))

    def stop(self) -> None:
        self._orders.put(None)

    def _run(self) -> None:
        while True:
            self._used_tokens = self._scheduler.used_tokens
            if self._scheduler.idle or not self._orders.empty():
                if (order := self._orders.get()) is None:
                    return
                order()
            else:
                self._step()

    def _add(self, generation: Generation) -> None:
        events = list(generation.opening)
        for sequence in generation.sequences:
            if not sequence.finished:
                self._scheduler.add(sequence)
            elif (
                delta := sequence.take_delta()
            ).finish:  # Grammar or limit left the model nothing to choose.
                events.append(delta)
        if generation.finished:
            events.append(generation.usage())
        if events:
            generation.emit(events)

    def _remove(self, generation: Generation) -> None:
        for sequence in generation.sequences:
            self._scheduler.remove(sequence)

    def _step(self) -> None:
        self.step_began = began = time.monotonic()
        while True:
            batch = self._scheduler.plan(self._chunk)
            if (outputs := self._backend.decode([span for _, span in batch])) is not None:
                break
            self._scheduler.make_room()
        self._scheduler.record(batch)
        self._fit_chunk(sum(len(span.tokens) for _, span in batch), time.monotonic() - began)

        failed: set[Generation] = set()
        end = 0
        for sequence, span in batch:
            rows = outputs[end : (end := end + span.outputs)]
            if rows and sequence.generation not in failed and not self._advance(sequence, rows):
                failed.add(sequence.generation)
        self.step_began = None

    def _advance(self, sequence: Sequence, rows: list[Logits]) -> bool:
        """A fault in one job's sampler, grammar or parser ends that job and no other."""
        generation = sequence.generation
        try:
            if unscored := sequence.unscored:
                generation.emit([sequence.score(rows)])
                if len(rows) <= unscored and not sequence.finished:
                    return True
            if not sequence.finished:
                sequence.advance(rows[-1])
        except Exception as error:
            self._remove(generation)
            generation.emit([failure_of(error)])
            return False
        delta = sequence.take_delta()
        self._generated_tokens += len(delta.tokens)
        if sequence.finished:
            self._scheduler.remove(sequence)
        generation.emit([delta, generation.usage()] if sequence.finished and generation.finished else [delta])
        return True

    def _fit_chunk(self, tokens: int, seconds: float) -> None:
        if tokens >= _LEAST_CHUNK and seconds > 0:
            self._chunk = max(_LEAST_CHUNK, int(_PAUSE_S * tokens / seconds))


def failure_of(error: BaseException) -> Failure:
    if isinstance(error, RelayError):
        return Failure.of(error)
    logger.error("a job failed unexpectedly", exc_info=error)
    return Failure(500, f"The worker failed with {type(error).__name__}.", code="internal_error")
