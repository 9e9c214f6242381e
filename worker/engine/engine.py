"""Generates text. Each step is: admit sequences, pick a batch, run it, and record what came of it."""

import logging
import time
from collections.abc import Callable, Iterator
from functools import partial

from shared.errors import RelayError
from shared.protocol.events import Delta, Event, Failure
from shared.protocol.job import Priority
from shared.protocol.stats import WorkerStats
from worker.cache.store import Store
from worker.engine.backend import Backend, Chunk, Logits
from worker.engine.drafting.drafter import Drafter
from worker.engine.loop import Loop
from worker.engine.scheduler import LEAST_CHUNK, Batch, Scheduler
from worker.engine.sequence import Generation, Sequence

logger = logging.getLogger(__name__)

_DISK_POLL_S = 0.001
_HAND_OVER_S = 0.5
_CLOSE_S = 10


class Engine(Loop[Generation]):
    def __init__(self, backend: Backend, store: Store, drafter: Drafter) -> None:
        super().__init__()
        self._backend = backend
        self._store = store
        self._scheduler = Scheduler(backend, store, drafter)
        self._generated_tokens = 0
        self._prefilled_tokens = 0
        self._pinned_cells = 0
        self._counted_at = 0.0

    @property
    def kv_full(self) -> bool:
        blocked = self._scheduler.admission.blocked
        return blocked is not None and blocked.generation.priority is Priority.INTERACTIVE

    def stats(self) -> WorkerStats:
        kv, ram, disk = self._scheduler.kv, self._store.ram, self._store.disk
        return WorkerStats(
            kv_tokens=self._backend.capacity.kv_tokens,
            kv_used_tokens=self._pinned_cells,
            generated_tokens_total=self._generated_tokens,
            preemptions_total=self._scheduler.admission.preemptions,
            prefilled_tokens_total=self._prefilled_tokens,
            pool_hit_tokens_total=kv.hit_tokens["pool"],
            ram_hit_tokens_total=kv.hit_tokens["ram"],
            disk_hit_tokens_total=kv.hit_tokens["disk"],
            draft_tokens_total=dict(self._scheduler.drafter.guessed_tokens),
            draft_hit_tokens_total=dict(self._scheduler.drafter.hit_tokens),
            pool_tokens=kv.pool.used_cells,
            ram_bytes=ram.size_bytes,
            ram_limit_bytes=ram.limit_bytes,
            disk_bytes=disk.directory.size_bytes if disk else 0,
            disk_limit_bytes=disk.directory.limit_bytes if disk else 0,
        )

    def prepare_hand_over(self) -> None:
        if self._store.write_through and self._store.disk:
            self._call(self._scheduler.kv.save_running, _HAND_OVER_S)
            self._store.disk.flush(_HAND_OVER_S)

    def close(self) -> None:
        self._scheduler.kv.close(_CLOSE_S)
        self._scheduler.encoder.wait(None)  # The projector is freed next.

    def _is_idle(self) -> bool:
        idle, now = self._scheduler.idle, time.monotonic()
        if idle or now - self._counted_at > 0.1:  # Counted here, as other threads must not walk the pool.
            self._pinned_cells, self._counted_at = self._scheduler.kv.pinned_cells, now
        return idle

    def _add(self, generation: Generation) -> None:
        events = list(generation.opening)
        for sequence in generation.sequences:
            if not sequence.finished:
                self._scheduler.admission.add(sequence)
            elif not sequence.replayed_to_end:  # Grammar or limit left the model nothing to choose.
                events.append(sequence.take_delta())
        if generation.finished:
            events.append(generation.usage())
        if events:
            generation.emit(events)

    def _remove(self, generation: Generation) -> None:
        for sequence in generation.sequences:
            self._scheduler.remove(sequence)
        if generation.retention == "none":
            self._scheduler.kv.drop(generation.namespace)

    def _step(self) -> None:
        scheduler = self._scheduler
        scheduler.admit()
        for generation, error in {each.generation: why for each, why in scheduler.advance_encoder()}.items():
            generation.emit([failure_of(error)])
            self._remove(generation)
        batch = scheduler.pick()
        if not batch:
            if scheduler.encoder.is_busy:
                self._backend.rest()
                scheduler.encoder.wait()
            else:
                time.sleep(_DISK_POLL_S)
            return
        failed: set[Generation] = set()
        outputs = self._decode(batch, meanwhile=partial(_make_masks, batch, failed))
        if outputs is None:
            scheduler.give_way()
            return
        self._sample_all(batch, outputs, failed)
        scheduler.record(batch)
        for generation in failed:
            self._remove(generation)

    def _decode(self, batch: Batch, meanwhile: Callable[[], None]) -> list[Logits] | None:
        began = time.monotonic()
        outputs = self._backend.decode([chunk for _, chunk in batch], meanwhile)
        if outputs is not None:
            tokens, seconds = sum(len(chunk.tokens) for _, chunk in batch), time.monotonic() - began
            if tokens >= LEAST_CHUNK and seconds > 0:
                self._scheduler.kv.tokens_per_s = tokens / seconds
            for sequence, chunk in batch:
                self._prefilled_tokens += min(
                    len(chunk.tokens), max(sequence.prompt_length - chunk.position, 0)
                )
        return outputs

    def _sample_all(self, batch: Batch, outputs: list[Logits], failed: set[Generation]) -> None:
        start = 0
        for sequence, chunk in batch:
            rows = outputs[start : start + chunk.outputs]
            start += chunk.outputs
            if rows and sequence.generation not in failed:
                try:
                    self._advance(sequence, chunk, rows)
                except Exception as error:
                    _fail(sequence.generation, error, failed)

    def _advance(self, sequence: Sequence, chunk: Chunk, rows: list[Logits]) -> None:
        generation = sequence.generation
        events: list[Event] = []
        try:
            if unscored := sequence.unscored:
                events.append(sequence.score(rows))
                rows = rows[unscored:]
                if sequence.finished:
                    events.append(sequence.take_delta())
            for delta in self._sample(sequence, chunk.tokens[len(chunk.tokens) - chunk.guesses :], rows):
                events.append(delta)
            if generation.finished:
                events.append(generation.usage())
        finally:  # The tokens before a fault reach the client, as they would have without a draft.
            if events:
                generation.emit(events)

    def _sample(self, sequence: Sequence, draft: list[int], rows: list[Logits]) -> Iterator[Delta]:
        """Row `n` holds the logits after `n` tokens of the draft, so it counts only if those came true."""
        start = len(sequence.tokens)
        made: list[int] = []
        while rows and not sequence.finished and made == draft[: len(made)]:
            sequence.advance(rows[len(made)])
            delta = sequence.take_delta()
            self._generated_tokens += len(delta.tokens)
            yield delta
            made = sequence.tokens[start:]


def _make_masks(batch: Batch, failed: set[Generation]) -> None:
    for sequence, chunk in batch:
        if chunk.outputs and not sequence.unscored and sequence.generation not in failed:
            try:
                sequence.next_mask()
            except Exception as error:
                _fail(sequence.generation, error, failed)


def _fail(generation: Generation, error: Exception, failed: set[Generation]) -> None:
    """A fault in one job's sampler, grammar or parser ends no other."""
    failed.add(generation)
    generation.emit([failure_of(error)])


def failure_of(error: BaseException) -> Failure:
    if isinstance(error, RelayError):
        return Failure.of(error)
    logger.error("a job failed unexpectedly", exc_info=error)
    return Failure(500, f"The worker failed with {type(error).__name__}.", code="internal_error")
