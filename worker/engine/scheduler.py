"""Decides which tokens go into each batch, and who gives way when the KV pool is full."""

from collections import deque

from shared.protocol.job import Priority
from worker.engine.backend import Backend, Chunk
from worker.engine.cache import Lane, PrefixCache, common_prefix
from worker.engine.sequence import Generation, Sequence

# Sitting out a step pays only if it saves decoding about this many tokens twice.
_WORTH_WAITING = 12
# A longer backlog is a prompt to be cut into chunks. A shorter one, such as forced tokens, is fed whole.
_DECODING_BACKLOG = 16
# How long a chunk of someone else's prompt should hold up running streams.
_PAUSE_S = 0.5
# Bulk jobs may make the step of a stream this long: on a GPU they all ride along, on a slow CPU none.
_SHARED_STEP_S = 0.02
BATCH_STEP_S = 0.25
"""How long a step of bulk jobs should last, which is how long a request may have to wait for it."""
LEAST_CHUNK = 32
"""Smaller chunks would cost more for each token than they save in pause."""

Batch = list[tuple[Sequence, Chunk]]


class Scheduler:
    def __init__(self, backend: Backend) -> None:
        self._capacity = backend.capacity
        self._cache = PrefixCache(backend)
        self._waiting: deque[Sequence] = deque()
        self._running: dict[Sequence, Lane] = {}  # Oldest first.
        self.kv_full = False
        """The pool has overflowed. Nothing more is admitted until a sequence leaves."""
        self._crowded_for_bulk = False
        self.preemptions = 0

    @property
    def idle(self) -> bool:
        return not self._waiting and not self._running

    @property
    def used_tokens(self) -> int:
        """An upper bound, as shared tokens count once for each running sequence."""
        return min(sum(len(lane.tokens) for lane in self._running.values()), self._capacity.kv_tokens)

    def add(self, sequence: Sequence) -> None:
        self._waiting.append(sequence)

    def remove(self, sequence: Sequence) -> None:
        if lane := self._running.pop(sequence, None):
            self._cache.keep(lane)
            self.kv_full = self._crowded_for_bulk = False
        elif sequence in self._waiting:
            self._waiting.remove(sequence)

    def plan(self, tokens_per_s: float) -> Batch:
        """Those for whom a client waits, and then bulk jobs, as far as they keep the step short."""
        self._admit()
        batch: Batch = []
        limit, chunk = self._capacity.batch_tokens, max(int(_PAUSE_S * tokens_per_s), LEAST_CHUNK)
        self._fill(
            batch, [s for s in self._running if s.generation.priority is Priority.INTERACTIVE], limit, chunk
        )
        if bulk := self._running_bulk():
            size = _SHARED_STEP_S * tokens_per_s if batch else max(BATCH_STEP_S * tokens_per_s, LEAST_CHUNK)
            spare = min(int(size), limit) - sum(len(span.tokens) for _, span in batch)
            self._fill(batch, bulk, max(spare, 0), chunk)
        return batch

    def _fill(self, batch: Batch, sequences: list[Sequence], budget: int, chunk: int) -> None:
        """Add everyone who is decoding, then prompts, oldest first.

        Prompts get only `chunk` tokens if they would hold up another job's stream. A job that runs alone
        always gets the whole budget, so that timing cannot change its arithmetic.
        """
        decoding = [sequence for sequence in sequences if self._backlog(sequence) <= _DECODING_BACKLOG]
        prefilling = [sequence for sequence in sequences if self._backlog(sequence) > _DECODING_BACKLOG]
        if prefilling and _holds_up_a_stream(decoding, prefilling):
            budget = min(budget, sum(map(self._backlog, decoding)) + chunk)
        caps: dict[Sequence, int] = {}
        if (
            len({sequence.generation for sequence in prefilling}) > 1
            and self._backlog(prefilling[0]) > budget
        ):
            # A long prompt goes on at half speed, and short ones pass it instead of waiting it out.
            caps[prefilling[0]] = max((budget - len(decoding)) // 2, 1)
            prefilling[1:] = sorted(prefilling[1:], key=self._backlog)
        extra_rows = sum(max(span.outputs - 1, 0) for _, span in batch)
        spare_rows = self._capacity.lanes - len(self._running) - extra_rows
        # In a shared step, a guess would take its time from the others. And a wrong one must be wound back.
        may_draft = len(sequences) == 1 and not batch and self._capacity.can_share
        for sequence in decoding + prefilling:
            if budget == 0:
                break
            lane = self._running[sequence]
            position = len(lane.tokens)
            tokens = sequence.tokens[position : position + min(budget, caps.get(sequence, budget))]
            outputs = int(len(tokens) == self._backlog(sequence))
            if sequence.unscored:  # Every token needs logits, and the backend has only so many rows.
                already_scored = sequence.scores_from - position
                tokens = tokens[: already_scored + 1 + spare_rows]
                outputs = max(len(tokens) - already_scored, 0)
                spare_rows -= max(outputs - 1, 0)
            elif outputs and may_draft:
                draft = sequence.draft()[: min(spare_rows, budget - len(tokens))]
                tokens, outputs = tokens + draft, 1 + len(draft)
            batch.append((sequence, Chunk(lane.id, position, tokens, outputs)))
            budget -= len(tokens)

    def record(self, batch: Batch) -> None:
        for sequence, span in batch:
            self._running[sequence].tokens += span.tokens

    def drop_wrong_guesses(self, sequence: Sequence) -> None:
        """The last token stays undecoded, as always: the next step needs its logits."""
        lane = self._running[sequence]
        self._cache.shorten(lane, min(common_prefix(lane.tokens, sequence.tokens), len(sequence.tokens) - 1))

    def make_room(self) -> None:
        """Evict from the cache or else preempt the youngest, bulk first, who waits again with its tokens."""
        if self._cache.evict():
            return
        if len(self._running) == 1:
            raise RuntimeError("the KV pool does not hold one context")
        sequence = (self._running_bulk() or list(self._running))[-1]
        self._cache.discard(self._suspend(sequence))
        self.kv_full |= sequence.generation.priority is Priority.INTERACTIVE
        self._crowded_for_bulk = True
        self.preemptions += 1

    def _running_bulk(self) -> list[Sequence]:
        return [sequence for sequence in self._running if sequence.generation.priority is Priority.BATCH]

    def _suspend(self, sequence: Sequence) -> Lane:
        self._waiting.appendleft(sequence)
        return self._running.pop(sequence)

    def _backlog(self, sequence: Sequence) -> int:
        return len(sequence.tokens) - len(self._running[sequence].tokens)

    def _admit(self) -> None:
        for sequence in sorted(self._waiting, key=lambda sequence: sequence.generation.priority):
            generation = sequence.generation
            if self._crowded_for_bulk if generation.priority is Priority.BATCH else self.kv_full:
                return
            if len(self._running) == self._capacity.slots:
                if generation.priority is Priority.BATCH or not (bulk := self._running_bulk()):
                    return
                self._cache.keep(self._suspend(bulk[-1]))  # It goes on from there when a slot is free.
            reusable = sequence.tokens[: sequence.scores_from + 1] if sequence.unscored else sequence.tokens
            source, length = self._cache.longest_match(generation.tenant, reusable)
            if not sequence.unscored and self._is_being_decoded(sequence, length + _WORTH_WAITING):
                continue
            self._waiting.remove(sequence)
            lane = self._cache.acquire(generation.tenant, sequence.tokens, source, length)
            self._running[sequence], lane.bulk = lane, generation.priority is Priority.BATCH
            generation.cached_tokens.setdefault(
                sequence.prompt_index, min(len(lane.tokens), sequence.prompt_length)
            )

    def _is_being_decoded(self, sequence: Sequence, length: int) -> bool:
        """Whether a running sequence is about to put this one's first `length` tokens into the pool."""
        return (
            self._capacity.can_share
            and length < len(sequence.tokens)
            and any(
                len(lane.tokens) < length
                and other.generation.tenant == sequence.generation.tenant
                and (
                    sequence.generation.priority is Priority.BATCH
                    or other.generation.priority is Priority.INTERACTIVE
                )
                and common_prefix(other.tokens, sequence.tokens) >= length
                for other, lane in self._running.items()
            )
        )


def _holds_up_a_stream(decoding: list[Sequence], prefilling: list[Sequence]) -> bool:
    streaming: set[Generation] = {sequence.generation for sequence in decoding}
    return bool(streaming) and len(streaming | {sequence.generation for sequence in prefilling}) > 1
