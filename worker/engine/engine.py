"""Generates text. Each step is: pick a batch, decode it, sample from it."""

import logging
import time

from shared.errors import RelayError
from shared.protocol.events import Delta, Event, Failure
from shared.protocol.stats import WorkerStats
from worker.engine.backend import Backend, Chunk, Logits
from worker.engine.loop import Loop
from worker.engine.scheduler import LEAST_CHUNK, Scheduler
from worker.engine.sequence import Generation, Sequence

logger = logging.getLogger(__name__)


class Engine(Loop[Generation]):
    def __init__(self, backend: Backend) -> None:
        super().__init__()
        self._backend = backend
        self._scheduler = Scheduler(backend)
        self._tokens_per_s = 0.0
        self._generated_tokens = 0
        self._used_tokens = 0

    @property
    def kv_full(self) -> bool:
        return self._scheduler.kv_full

    def stats(self) -> WorkerStats:
        return WorkerStats(
            kv_tokens=self._backend.capacity.kv_tokens,
            kv_used_tokens=self._used_tokens,
            generated_tokens_total=self._generated_tokens,
            preemptions_total=self._scheduler.preemptions,
        )

    def _is_idle(self) -> bool:
        self._used_tokens = self._scheduler.used_tokens  # Noted here, as other threads must not count it.
        return self._scheduler.idle

    def _add(self, generation: Generation) -> None:
        events = list(generation.opening)
        for sequence in generation.sequences:
            if not sequence.finished:
                self._scheduler.add(sequence)
            elif not sequence.replayed_to_end:  # Grammar or limit left the model nothing to choose.
                events.append(sequence.take_delta())
        if generation.finished:
            events.append(generation.usage())
        if events:
            generation.emit(events)

    def _remove(self, generation: Generation) -> None:
        for sequence in generation.sequences:
            self._scheduler.remove(sequence)

    def _step(self) -> None:
        began = time.monotonic()
        while True:
            batch = self._scheduler.plan(self._tokens_per_s)
            if (outputs := self._backend.decode([chunk for _, chunk in batch])) is not None:
                break
            self._scheduler.make_room()
        self._scheduler.record(batch)
        self._note_pace(sum(len(chunk.tokens) for _, chunk in batch), time.monotonic() - began)

        failed: set[Generation] = set()
        end = 0
        for sequence, chunk in batch:
            rows = outputs[end : (end := end + chunk.outputs)]
            if rows and sequence.generation not in failed:
                try:
                    self._advance(sequence, chunk, rows)
                except Exception as error:  # A fault in one job's sampler, grammar or parser ends no other.
                    failed.add(sequence.generation)
                    self._remove(sequence.generation)
                    sequence.generation.emit([failure_of(error)])

    def _advance(self, sequence: Sequence, chunk: Chunk, rows: list[Logits]) -> None:
        generation = sequence.generation
        events: list[Event] = []
        if unscored := sequence.unscored:
            events.append(sequence.score(rows))
            rows = rows[unscored:]
            if sequence.finished:
                events.append(sequence.take_delta())
        if rows and not sequence.finished:
            events += self._sample(sequence, chunk.tokens[len(chunk.tokens) - len(rows) + 1 :], rows)
        if sequence.finished:
            self._scheduler.remove(sequence)
            events += [generation.usage()] if generation.finished else []
        generation.emit(events)

    def _sample(self, sequence: Sequence, draft: list[int], rows: list[Logits]) -> list[Delta]:
        """Row `n` holds the logits after `n` tokens of the draft, so it counts only if those came true."""
        deltas: list[Delta] = []
        made: list[int] = []
        while not sequence.finished and made == draft[: len(made)]:
            sequence.advance(rows[len(made)])
            deltas.append(sequence.take_delta())
            made += deltas[-1].tokens
        self._generated_tokens += len(made)
        if draft:
            sequence.drafter.learn(made[: len(draft)] == draft)
            self._scheduler.drop_wrong_guesses(sequence)
        return deltas

    def _note_pace(self, tokens: int, seconds: float) -> None:
        if tokens >= LEAST_CHUNK and seconds > 0:
            self._tokens_per_s = tokens / seconds


def failure_of(error: BaseException) -> Failure:
    if isinstance(error, RelayError):
        return Failure.of(error)
    logger.error("a job failed unexpectedly", exc_info=error)
    return Failure(500, f"The worker failed with {type(error).__name__}.", code="internal_error")
