"""Gives each running sequence its place in the KV pool, and keeps what finished ones leave as a cache."""

from bisect import insort
from collections import Counter

from shared.protocol.job import Priority
from worker.cache.keys import Keys
from worker.cache.store import Store
from worker.engine.backend import Backend, Chunk
from worker.engine.kv.lookup import Lookup, Match, common_prefix
from worker.engine.kv.marks import plan_marks
from worker.engine.kv.offload import Offloader
from worker.engine.kv.pool import KvSequence, Pool
from worker.engine.kv.restore import Restore, find_pieces
from worker.engine.sequence import Sequence


class KvManager:
    def __init__(self, backend: Backend, store: Store) -> None:
        self.pool = Pool(backend)
        self.running: dict[Sequence, KvSequence] = {}  # Oldest first.
        self.hit_tokens: Counter[str] = Counter()
        """By tier."""
        self.tokens_per_s = 0.0
        """How fast prompts are computed, as last measured."""
        self._backend = backend
        self._capacity = backend.capacity
        self._store = store
        self._lookup = Lookup(backend, store)
        self._offloader = Offloader(backend, store)
        self._idle: list[KvSequence] = []  # Least recently used first.
        self._restores: dict[Sequence, Restore] = {}

    @property
    def pinned_cells(self) -> int:
        """The cells of running sequences, which no eviction can free."""
        return self.pool.cells_of((kv, len(kv.tokens)) for kv in self.running.values())

    def match(self, sequence: Sequence) -> Match | None:
        """None means that the disk has not answered yet."""
        running = self.running.values() if self._capacity.can_fork else ()
        # The newest wins a tie, so that a repeated request meets the very same cells each time.
        return self._lookup.find(sequence, reversed([*self._idle, *running]))

    def fits(self, sequence: Sequence, match: Match) -> bool:
        """Whether the pool holds this sequence and the running ones, each with some of its answer."""
        capacity = self._capacity
        headroom = capacity.kv_tokens // (4 * capacity.slots)
        lengths = {each: len(kv.tokens) for each, kv in self.running.items()} | {sequence: match.shared}
        targets = {each: len(each.tokens) + min(each.room, headroom) for each in lengths}
        prefixes = [(kv, len(kv.tokens)) for kv in self.running.values()]
        if match.source:
            prefixes.append((match.source, match.shared))
        cells = self.pool.cells_of(prefixes) + sum(targets.values()) - sum(lengths.values())
        windows = sum(min(target, capacity.window + headroom) for target in targets.values())
        return max(cells, windows if capacity.window else 0) <= capacity.kv_tokens

    def acquire(self, sequence: Sequence, match: Match) -> bool:
        """Start a sequence from its match. False means that making room has spoilt the match."""
        generation = sequence.generation
        tokens = sequence.tokens[: match.length]
        keys = self._store.keys(generation.namespace, tokens)
        pieces, marks = [], []
        if match.needs_restore:  # Found first, as making room in the pool can push them out of RAM.
            pieces = find_pieces(
                self._store, keys, match.shared, match.length, with_checkpoint=self._capacity.has_local_state
            )
            marks = [match.length, *self._store.marks_in_ram(keys, match.length)]
        kv = self._place(sequence, match, keys)
        if kv is None:
            return False
        self._lookup.forget(sequence)
        self.running[sequence] = kv
        kv.priority, kv.retention = generation.priority, generation.retention
        kv.prompt_length, kv.boundaries = sequence.prompt_length, sequence.boundaries
        kv.suspended, kv.progress, kv.tiles = False, 0, generation.tiles
        if pieces and len(kv.tokens) == match.shared:
            kv.marks = sorted({*kv.marks, *marks})
            self._restores[sequence] = Restore(
                self._backend, self.pool, self._store, kv, tokens, pieces, self.tokens_per_s
            )
            self._plan_marks(kv, match.length, match.parting)
        else:
            self._begin(sequence, Counter(pool=len(kv.tokens)))
            self._plan_marks(kv, len(kv.tokens), match.parting)
        return True

    def advance_restores(self) -> list[Sequence]:
        """Returns the sequences that have to start anew: without their checkpoint, cells are useless."""
        failed = []
        for sequence, restore in list(self._restores.items()):
            if not restore.advance(self.make_room):
                continue
            if restore.failed and self._capacity.has_local_state:
                sequence.failed_restores += 1
                failed.append(sequence)
                continue
            del self._restores[sequence]
            kv = self.running[sequence]
            if (whole := kv.tiles.floor(len(kv.tokens))) < len(kv.tokens):  # It has failed inside a tile.
                self.pool.rewind(kv, whole)
            kv.saved = max(kv.saved, len(kv.tokens) if restore.hits["disk"] else 0)
            self._begin(sequence, restore.hits)
        return failed

    def mark(self, sequence: Sequence, position: int) -> None:
        """Have a running sequence keep a position that it has yet to reach, for others to start from."""
        kv = self.running[sequence]
        if (position := kv.tiles.ceiling(position)) not in kv.marks:
            insort(kv.marks, position)

    def chunk_limit(self, sequence: Sequence) -> int:
        """How much text may be decoded in one go. A tile comes between two batches, and so may a mark."""
        kv = self.running[sequence]
        length, limit = len(kv.tokens), self._capacity.context
        if self._offloader.must_stop_at_marks(kv):
            limit = next((mark - length for mark in kv.marks if mark > length), limit)
        return min(limit, tile.start - length) if (tile := kv.tiles.next_from(length)) else limit

    def record(self, sequence: Sequence, chunk: Chunk) -> None:
        """Enter a chunk that has been decoded and sampled from."""
        kv = self.running[sequence]
        self.pool.append(kv, chunk.tokens)
        if chunk.guesses:
            # The sequence's last token stays undecoded, as the next step needs its logits.
            right = common_prefix(chunk.tokens, sequence.tokens[chunk.position : -1])
            self.pool.settle_draft(kv, chunk, chunk.position + right)

    def offload(self, batch: list[tuple[Sequence, Chunk]]) -> None:
        """Save what is due after a step. Drafts must have been settled."""
        for sequence, chunk in batch:  # First, as saving cells can reuse those that a window has slid past.
            self._offloader.checkpoint_inside(self.running[sequence], chunk.position)
        for sequence, _ in batch:
            self._offloader.after_step(self.running[sequence], self.tokens_per_s)

    def release(self, sequence: Sequence, *, suspended: bool = False) -> None:
        """Keep a sequence's cells for a follow-up or, if it is suspended, for itself."""
        self._lookup.forget(sequence)
        kv = self.running.pop(sequence, None)
        if kv is None:
            return
        is_wanted = suspended or kv.retention != "none"
        if self._restores.pop(sequence, None) or not is_wanted or not kv.tokens:
            self.pool.free(kv)
            return
        kv.suspended = suspended
        kv.marks = sorted({mark for mark in (*kv.marks, kv.progress) if 0 < mark <= len(kv.tokens)})
        self._offloader.thin(kv)
        self._idle.append(kv)

    def drop(self, namespace: str) -> None:
        """Free what a request that keeps nothing has left suspended."""
        for kv in [kv for kv in self._idle if kv.namespace == namespace]:
            self._discard(kv)

    def make_room(self, cells: int) -> bool:
        """Evict until so many cells are free. False means that running sequences hold too many."""
        while self.pool.free_cells < cells:
            if not self.evict():
                return False
        return True

    def evict(self, sparing: KvSequence | None = None) -> bool:
        """Finished batch lines go first, or thousands of them would push out every conversation."""
        candidates = [kv for kv in self._idle if kv is not sparing]
        if not candidates:
            return False
        kv = max(candidates, key=lambda kv: kv.priority)
        self._offloader.before_eviction(kv)
        self._discard(kv)
        return True

    def save_running(self) -> None:
        """Before a hand-over, so that the next worker has nothing to compute again."""
        if self._store.write_through:
            for kv in self.running.values():
                self._offloader.save_progress(kv)

    def close(self, timeout_s: float) -> None:
        """Move the cache to the disk, if there is one, so that it outlives this process."""
        self._store.begin_closing(timeout_s)
        for sequence in list(self.running):
            self.release(sequence)
        for kv in reversed(self._idle):
            if self._store.disk and self._store.wait_s and kv.retention == "disk":
                self._offloader.before_eviction(kv)
        self._store.close()

    def _place(self, sequence: Sequence, match: Match, keys: Keys) -> KvSequence | None:
        """The source rewound, a fork of it, or a new sequence: one with the cells that the match shares."""
        source, length = match.source if match.shared else None, match.shared
        self._discard_earlier_answers(sequence, sparing=source)
        if source and self._is_superseded(source, match):
            self._offloader.discard_after(source, max(match.common, source.prompt_length))
            return self._take(source, length)
        window = min(length, self._capacity.window)
        while not self.pool.has_free_id or self.pool.window_cells + window > self._capacity.kv_tokens:
            if not self.evict(sparing=source):
                break
        if source is None:
            return self.pool.new(sequence.generation.namespace)
        must_take = not self.pool.has_free_id or self.pool.window_cells + window > self._capacity.kv_tokens
        if must_take and source in self._idle:
            self._offloader.before_eviction(source)
        if not match.needs_restore and not self._backend.can_rewind(source.id, source.tiles.position(length)):
            return None
        if source in self._idle:
            if must_take:
                return self._take(source, length)
            self._idle.remove(source)
            self._idle.append(source)
        is_other_turn = match.common < source.boundaries.turn_end  # Not just another choice of one prompt.
        if is_other_turn and (entry := self._store.in_ram(keys.at(match.length, "checkpoint"))):
            entry.anchor = "shared"
        return self.pool.fork(source, length)

    def _is_superseded(self, source: KvSequence, match: Match) -> bool:
        """A follow-up or a retry replaces its earlier turn, of which only the answer can be lost."""
        needed = (
            len(source.tokens) if source.suspended else min(source.boundaries.turn_end, len(source.tokens))
        )
        return source in self._idle and match.common >= needed

    def _take(self, kv: KvSequence, length: int) -> KvSequence:
        self._idle.remove(kv)
        self.pool.rewind(kv, length)
        kv.marks = [mark for mark in kv.marks if mark <= len(kv.tokens)]
        return kv

    def _discard_earlier_answers(self, sequence: Sequence, sparing: KvSequence | None) -> None:
        """Attention sums in the order of the cells, so a repeated request must get those of its last run."""
        length, namespace = len(sequence.tokens), sequence.generation.namespace
        for kv in list(self._idle):
            is_alike = kv.namespace == namespace and kv.prompt_length == sequence.prompt_length
            is_same = is_alike and kv.tokens[:length] == sequence.tokens
            if is_same and kv is not sparing and not kv.suspended:
                self._discard(kv)

    def _plan_marks(self, kv: KvSequence, start: int, parting: int) -> None:
        if kv.retention != "none" and self._capacity.can_fork:
            # A batch line has no follow-up, so only a prefix that it shares is worth a mark.
            boundaries = kv.boundaries if kv.priority is Priority.INTERACTIVE else None
            kv.marks = sorted({*kv.marks, *map(kv.tiles.ceiling, plan_marks(boundaries, start, parting))})

    def _begin(self, sequence: Sequence, hits: Counter[str]) -> None:
        kv = self.running[sequence]
        kv.reused = len(kv.tokens)
        self.hit_tokens += hits
        sequence.generation.cached_tokens.setdefault(
            sequence.prompt_index, min(kv.reused, sequence.prompt_length)
        )

    def _discard(self, kv: KvSequence) -> None:
        self._idle.remove(kv)
        self.pool.free(kv)
