"""Decides which tokens go into each batch. A step is: admit, pick, run, record."""

from dataclasses import replace

from shared.protocol.job import Priority
from worker.cache.store import Store
from worker.engine.admission import Admission
from worker.engine.backend import Backend, Chunk
from worker.engine.drafting.drafter import Drafter
from worker.engine.drafting.policy import Step
from worker.engine.kv.manager import KvManager
from worker.engine.pictures.encoder import Encoder, tile_at
from worker.engine.sequence import Generation, Sequence

# A longer backlog is a prompt to be cut into chunks. A shorter one, such as forced tokens, is fed whole.
_DECODING_BACKLOG = 16
# How long a chunk of someone else's prompt should hold up running streams.
_PAUSE_S = 0.5
# Batch lines may make the step of a stream this long: on a GPU they all ride along, on a slow CPU none.
_SHARED_STEP_S = 0.02
BATCH_STEP_S = 0.25
"""How long a step of batch lines should last, which is how long a request may have to wait for it."""
LEAST_CHUNK = 32
"""Smaller chunks would cost more for each token than they save in pause."""
# On a CPU, llama.cpp attends for this many tokens at a time. A smaller batch goes token by token, which is
# several times as slow, and a group that is partly filled costs as much as a full one.
_ATTENTION_ROWS = 64

Batch = list[tuple[Sequence, Chunk]]


class Scheduler:
    def __init__(self, backend: Backend, store: Store, drafter: Drafter) -> None:
        self.kv = KvManager(backend, store)
        self.admission = Admission(backend.capacity, self.kv)
        self.drafter = drafter
        self.encoder = Encoder(self.kv.running)
        self._capacity = backend.capacity
        self._was_picture = False

    @property
    def idle(self) -> bool:
        return not self.admission.waiting and not self.kv.running

    def admit(self) -> None:
        self.admission.admit()
        for sequence in self.kv.advance_restores():
            self.admission.suspend(sequence)

    def pick(self) -> Batch:
        """The next batch, with room for it in the pool. Empty while all wait for the disk or a tile."""
        while True:
            batch = self._text_or_picture()
            if self.kv.make_room(_size(batch)):
                drafted = self._with_drafts(batch)
                return drafted if self.kv.make_room(_size(drafted)) else batch  # No guess preempts anyone.
            self.admission.preempt()

    def record(self, batch: Batch) -> None:
        """After the batch has been decoded and sampled from."""
        self._was_picture = batch[0][1].picture is not None
        for sequence, chunk in batch:
            self.kv.record(sequence, chunk)
            self.drafter.record(sequence, chunk)
        self.kv.offload(batch)
        for sequence, _ in batch:
            if sequence.finished:
                self.remove(sequence)

    def remove(self, sequence: Sequence) -> None:
        self.admission.remove(sequence)
        self.drafter.forget(sequence)

    def give_way(self) -> None:
        """The backend has found no room where the count of cells did."""
        if not self.kv.evict():
            self.admission.preempt()

    def advance_encoder(self) -> list[tuple[Sequence, BaseException]]:
        """Returns the sequences whose pictures cannot be encoded."""
        return self.encoder.advance(self._at_tiles())

    def _text_or_picture(self) -> Batch:
        """A picture's rows take a step of their own. Such steps alternate with those of text."""
        batch, at_tiles = self._compose(), self._at_tiles()
        if not at_tiles or (batch and self._was_picture):
            return batch
        size = self._capacity.batch_tokens
        if any(chunk.outputs for _, chunk in batch):
            size = min(size, self._pause_tokens)
        picture = self.encoder.chunk(at_tiles, size)
        return [picture] if picture else batch

    def _at_tiles(self) -> list[Sequence]:
        """Where batch lines cannot ride along with a stream, their pictures wait for it too."""
        running = self.kv.running
        found = [each for each, kv in running.items() if tile_at(kv)]
        is_slow = _SHARED_STEP_S * self.kv.tokens_per_s < LEAST_CHUNK
        if found and is_slow and any(kv.priority is Priority.INTERACTIVE for kv in running.values()):
            return [each for each in found if running[each].priority is Priority.INTERACTIVE]
        return found

    def _compose(self) -> Batch:
        """Interactive sequences, and then batch lines as far as they keep the step short."""
        batch: Batch = []
        limit, tokens_per_s = self._capacity.batch_tokens, self.kv.tokens_per_s
        self._fill(batch, self._ready(Priority.INTERACTIVE), limit)
        if lines := self._ready(Priority.BATCH):
            size = _SHARED_STEP_S * tokens_per_s if batch else self._batch_step_tokens
            spare = min(int(size), limit) - _size(batch)
            self._fill(batch, lines, max(spare, 0))
        return batch

    def _ready(self, priority: Priority) -> list[Sequence]:
        running = self.kv.running.items()
        return [each for each, kv in running if kv.priority is priority and not (kv.restoring or tile_at(kv))]

    def _fill(self, batch: Batch, sequences: list[Sequence], budget: int) -> None:
        """Add all who are decoding, and then prompts, oldest first (chunked prefill).

        Prompts get a small chunk if they would hold up another job's stream. A job that runs alone always
        gets the whole budget, so that timing cannot change its arithmetic.
        """
        decoding = [sequence for sequence in sequences if self._backlog(sequence) <= _DECODING_BACKLOG]
        prefilling = [sequence for sequence in sequences if self._backlog(sequence) > _DECODING_BACKLOG]
        if prefilling and _holds_up_a_stream(decoding, prefilling):
            budget = min(budget, self._shared_size([self._backlog(each) for each in decoding]))
        caps: dict[Sequence, int] = {}
        if (
            len({sequence.generation for sequence in prefilling}) > 1
            and self._backlog(prefilling[0]) > budget
        ):
            # A long prompt goes on at half speed, and short ones pass it instead of waiting it out.
            caps[prefilling[0]] = max((budget - len(decoding)) // 2, 1)
            prefilling[1:] = sorted(prefilling[1:], key=self._backlog)
        extra_rows = sum(max(chunk.outputs - 1, 0) for _, chunk in batch)
        spare_rows = self._capacity.batch_outputs - len(self.kv.running) - extra_rows
        for sequence in decoding + prefilling:
            if budget == 0:
                break
            due = min(self._backlog(sequence), self.kv.chunk_limit(sequence))
            size = _chunk_size(due, min(budget, caps.get(sequence, budget)))
            chunk = self._chunk(sequence, size, spare_rows)
            batch.append((sequence, chunk))
            budget -= len(chunk.tokens)
            spare_rows -= max(chunk.outputs - 1, 0)

    def _shared_size(self, decoding: list[int]) -> int:
        """The size of a step for streams with these backlogs and a prompt, one that attention is quick at."""
        streams, prefill = sum(decoding), self._pause_tokens
        if prefill < 1.5 * LEAST_CHUNK:  # Rounding could take most of it away.
            return streams + prefill
        if self._capacity.recurrent:  # llama.cpp first runs as many tokens of the prompt as of each stream.
            return streams + max(decoding) + _rounded(prefill)
        return _rounded(streams + prefill)

    def _chunk(self, sequence: Sequence, size: int, spare_rows: int) -> Chunk:
        kv = self.kv.running[sequence]
        position = len(kv.tokens)
        tokens = sequence.tokens[position : position + size]
        if sequence.unscored:  # Every token needs logits, and the backend has only so many rows.
            already_scored = sequence.scores_from - position
            tokens = tokens[: already_scored + 1 + spare_rows]
            return Chunk(kv.id, position, tokens, max(len(tokens) - already_scored, 0))
        shift = position - kv.tiles.position(position)
        return Chunk(kv.id, position, tokens, int(len(tokens) == self._backlog(sequence)), shift=shift)

    def _with_drafts(self, batch: Batch) -> Batch:
        """Only for the most urgent in the batch, since every guess makes the step longer for all."""
        if not batch or not self._capacity.can_fork:
            return batch
        capacity, priority = self._capacity, batch[0][0].generation.priority
        limit = capacity.batch_tokens
        if priority is Priority.BATCH:
            limit = min(limit, int(self._batch_step_tokens))
        room = min(limit - _size(batch), capacity.batch_outputs - sum(chunk.outputs for _, chunk in batch))
        candidates = {
            index: (sequence, min(room, sequence.room - 1, self.kv.chunk_limit(sequence) - len(chunk.tokens)))
            for index, (sequence, chunk) in enumerate(batch)
            if sequence.generation.priority is priority and _is_answering(sequence, chunk)
        }
        if room <= 0 or not candidates:
            return batch
        step = Step([chunk for _, chunk in batch], room, self.drafter.costs, is_recurrent=capacity.recurrent)
        drafted = list(batch)
        for index, draft in self.drafter.propose(step, candidates).items():
            sequence, chunk = batch[index]
            longer = replace(chunk, tokens=chunk.tokens + draft, outputs=1 + len(draft), guesses=len(draft))
            drafted[index] = sequence, longer
        return drafted

    @property
    def _pause_tokens(self) -> int:
        return max(int(_PAUSE_S * self.kv.tokens_per_s), LEAST_CHUNK)

    @property
    def _batch_step_tokens(self) -> float:
        return max(BATCH_STEP_S * self.kv.tokens_per_s, LEAST_CHUNK)

    def _backlog(self, sequence: Sequence) -> int:
        return len(sequence.tokens) - len(self.kv.running[sequence].tokens)


def _size(batch: Batch) -> int:
    return sum(len(chunk.tokens) for _, chunk in batch)


def _chunk_size(due: int, limit: int) -> int:
    """The last chunk but one is shortened, where it would leave only a few tokens for the last."""
    if due > limit >= 2 * _ATTENTION_ROWS:
        return min(limit, due - _ATTENTION_ROWS)
    return min(due, limit)


def _rounded(tokens: int) -> int:
    return round(tokens / _ATTENTION_ROWS) * _ATTENTION_ROWS


def _is_answering(sequence: Sequence, chunk: Chunk) -> bool:
    """A wrong guess takes a recurrent model back to the chunk's start, so a long chunk gets none."""
    has_begun = len(sequence.tokens) > sequence.prompt_length and not sequence.unscored
    return has_begun and chunk.outputs == 1 and len(chunk.tokens) <= _DECODING_BACKLOG


def _holds_up_a_stream(decoding: list[Sequence], prefilling: list[Sequence]) -> bool:
    streaming: set[Generation] = {sequence.generation for sequence in decoding}
    return bool(streaming) and len(streaming | {sequence.generation for sequence in prefilling}) > 1
