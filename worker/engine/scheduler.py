"""Decides which tokens go into each batch, and who gives way when the KV pool is full."""

from collections import deque

from worker.engine.backend import Backend, Span
from worker.engine.cache import Lane, PrefixCache, common_prefix
from worker.engine.sequence import Generation, Sequence

# Sitting out a step pays only if it saves decoding about this many tokens twice.
_WORTH_WAITING = 12
# A longer backlog is a prompt to be cut into chunks. A shorter one, such as forced tokens, is fed whole.
_DECODING_BACKLOG = 16

Batch = list[tuple[Sequence, Span]]


class Scheduler:
    def __init__(self, backend: Backend) -> None:
        self._capacity = backend.capacity
        self._cache = PrefixCache(backend)
        self._waiting: deque[Sequence] = deque()
        self._running: dict[Sequence, Lane] = {}  # Oldest first.
        self.crowded = False
        """The pool has overflowed. Nothing more is admitted until a sequence leaves."""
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
            self.crowded = False
        elif sequence in self._waiting:
            self._waiting.remove(sequence)

    def plan(self, prefill_beside_streams: int) -> Batch:
        """Everyone who is decoding, then prompts, oldest first.

        Prompts get `prefill_beside_streams` tokens if they would hold up another job's stream. A job that
        runs alone always gets full batches, so that timing cannot change its arithmetic.
        """
        self._admit()
        decoding = [sequence for sequence in self._running if self._backlog(sequence) <= _DECODING_BACKLOG]
        prefilling = [sequence for sequence in self._running if self._backlog(sequence) > _DECODING_BACKLOG]
        budget = self._capacity.batch_tokens
        if prefilling and _holds_up_a_stream(decoding, prefilling):
            budget = min(budget, sum(map(self._backlog, decoding)) + prefill_beside_streams)
        caps: dict[Sequence, int] = {}
        if (
            len({sequence.generation for sequence in prefilling}) > 1
            and self._backlog(prefilling[0]) > budget
        ):
            # A long prompt goes on at half speed, and short ones pass it instead of waiting it out.
            caps[prefilling[0]] = max((budget - len(decoding)) // 2, 1)
            prefilling[1:] = sorted(prefilling[1:], key=self._backlog)
        batch: Batch = []
        spare_rows = self._capacity.lanes - len(self._running)
        # In a shared step, a guess would take its time from the others. And a wrong one must be wound back.
        may_draft = len(self._running) == 1 and self._capacity.can_share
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
            batch.append((sequence, Span(lane.id, position, tokens, outputs)))
            budget -= len(tokens)
        return batch

    def record(self, batch: Batch) -> None:
        for sequence, span in batch:
            self._running[sequence].tokens += span.tokens

    def drop_wrong_guesses(self, sequence: Sequence) -> None:
        """The last token stays undecoded, as always: the next step needs its logits."""
        lane = self._running[sequence]
        self._cache.shorten(lane, min(common_prefix(lane.tokens, sequence.tokens), len(sequence.tokens) - 1))

    def make_room(self) -> None:
        """Evict from the cache or else preempt the youngest, who rejoins the queue with its tokens."""
        if self._cache.evict():
            return
        if len(self._running) == 1:
            raise RuntimeError("the KV pool does not hold one context")
        sequence, lane = self._running.popitem()
        self._cache.discard(lane)
        self._waiting.appendleft(sequence)
        self.crowded = True
        self.preemptions += 1

    def _backlog(self, sequence: Sequence) -> int:
        return len(sequence.tokens) - len(self._running[sequence].tokens)

    def _admit(self) -> None:
        for sequence in list(self._waiting):
            if self.crowded or len(self._running) == self._capacity.slots:
                return
            generation = sequence.generation
            reusable = sequence.tokens[: sequence.scores_from + 1] if sequence.unscored else sequence.tokens
            source, length = self._cache.longest_match(generation.tenant, reusable)
            if not sequence.unscored and self._is_being_decoded(sequence, length + _WORTH_WAITING):
                continue
            self._waiting.remove(sequence)
            lane = self._cache.acquire(generation.tenant, sequence.tokens, source, length)
            self._running[sequence] = lane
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
                and common_prefix(other.tokens, sequence.tokens) >= length
                for other, lane in self._running.items()
            )
        )


def _holds_up_a_stream(decoding: list[Sequence], prefilling: list[Sequence]) -> bool:
    streaming: set[Generation] = {sequence.generation for sequence in decoding}
    return bool(streaming) and len(streaming | {sequence.generation for sequence in prefilling}) > 1
