"""Copies a sequence's cells and checkpoints from the pool into the store."""

from shared.protocol.job import Priority
from worker.cache.keys import BLOCK_TOKENS, Key, Keys, block_start
from worker.cache.ram import Entry
from worker.cache.store import Store
from worker.engine.backend import Backend
from worker.engine.kv.marks import MIN_GAP, surplus_mark
from worker.engine.kv.pool import KvSequence

MIN_SAVED_TOKENS = 128

# With write-through, a takeover computes at most about this much of the answer again.
_REPLAY_S = 0.4
# Progress on a model with local state costs a whole checkpoint each time, so it is written less often.
_CHECKPOINT_REPLAY_S = 1.0
_MIN_PROGRESS_TOKENS = 48


class Offloader:
    def __init__(self, backend: Backend, store: Store) -> None:
        self._backend = backend
        self._store = store
        self._can_fork = backend.capacity.can_fork
        self._has_local_state = backend.capacity.has_local_state

    def after_step(self, kv: KvSequence, tokens_per_s: float) -> None:
        """Take the checkpoint that is due and, with write-through, save what a takeover would need."""
        if not self._may_save(kv):
            return
        length = len(kv.tokens)
        if self._has_local_state and length in kv.marks:
            self._checkpoint(kv)
        if not self._store.write_through or kv.retention != "disk":
            return
        passed = [mark for mark in kv.marks if mark <= length]
        if kv.priority is Priority.INTERACTIVE and not self._has_local_state:
            passed.append(length // BLOCK_TOKENS * BLOCK_TOKENS)
        end = max(passed, default=0)
        if end > kv.saved and end >= MIN_SAVED_TOKENS:
            self._save(kv, end, skip=kv.saved)
        replay_s = _CHECKPOINT_REPLAY_S if self._has_local_state else _REPLAY_S
        if length > kv.prompt_length and length - kv.saved >= max(
            replay_s * tokens_per_s, _MIN_PROGRESS_TOKENS
        ):
            self.save_progress(kv)

    def save_progress(self, kv: KvSequence) -> None:
        """Save a running sequence as it stands, in place of its last progress."""
        length = len(kv.tokens)
        is_wanted = kv.retention == "disk" and kv.priority is Priority.INTERACTIVE and not kv.restoring
        if not is_wanted or not self._may_save(kv) or length <= kv.saved or length < MIN_SAVED_TOKENS:
            return
        if self._has_local_state:
            self._checkpoint(kv)
        self._save(kv, length, skip=kv.saved)
        earlier, kv.progress = kv.progress, length
        if 0 < earlier < length and earlier not in kv.marks:
            self._discard(kv, earlier)

    def before_eviction(self, kv: KvSequence) -> None:
        if not self._may_save(kv) or not self._store.room_bytes(may_persist=kv.retention == "disk"):
            return
        end = len(kv.tokens)
        last_mark = max((mark for mark in kv.marks if mark <= end), default=0)
        if kv.priority is Priority.BATCH and not kv.suspended:
            end = min(
                kv.reused, end
            )  # A batch line has no follow-up. Only what lines share is worth keeping.
        elif self._has_local_state and end - last_mark < MIN_GAP and not kv.suspended:
            end = last_mark
        elif self._has_local_state and end >= MIN_SAVED_TOKENS:
            self._checkpoint(kv)
        if end >= MIN_SAVED_TOKENS:
            self._save(kv, end, skip=0)

    def thin(self, kv: KvSequence) -> None:
        """A long conversation's old checkpoints would otherwise push everything else out."""
        while (mark := surplus_mark([mark for mark in kv.marks if mark <= len(kv.tokens)])) is not None:
            kv.marks.remove(mark)
            self._discard(kv, mark)

    def _may_save(self, kv: KvSequence) -> bool:
        return self._can_fork and kv.retention != "none"

    def _checkpoint(self, kv: KvSequence) -> None:
        key = self._keys(kv).at(len(kv.tokens), "checkpoint")
        if not self._store.in_ram(key) and (data := self._backend.save_checkpoint(kv.id)):
            may_persist = kv.retention == "disk" and len(kv.tokens) >= MIN_SAVED_TOKENS
            self._store.put(Entry(key, data, may_persist))

    def _save(self, kv: KvSequence, end: int, *, skip: int) -> None:
        """Whole blocks up to `end`, and a part of a block up to each mark and to the end itself."""
        keys, may_persist = self._keys(kv), kv.retention == "disk"
        stops = {end, *(mark for mark in kv.marks if mark <= end)}
        room = self._store.room_bytes(may_persist=may_persist)
        used: list[Key] = []
        for position in sorted({*range(BLOCK_TOKENS, end, BLOCK_TOKENS), *stops}):
            key = keys.at(position, "cells")
            if entry := self._store.in_ram(key):
                self._store.touch([key], may_persist=False)  # So that its own successors do not evict it.
                room -= len(entry.data)
            elif position > skip:
                data = self._backend.save_cells(kv.id, block_start(position), position)
                if data is None or len(data) > room or not self._store.put(Entry(key, data, may_persist)):
                    break
                room -= len(data)
            used.append(key)
            if self._has_local_state and position in stops:
                used.append(keys.at(position, "checkpoint"))
        self._store.touch(used, may_persist=may_persist)
        if self._store.write_through and may_persist:
            kv.saved = end

    def _discard(self, kv: KvSequence, position: int) -> None:
        keys = self._keys(kv)
        checkpoint, cells = keys.at(position, "checkpoint"), keys.at(position, "cells")
        if any(entry.shared for entry in map(self._store.in_ram, (checkpoint, cells)) if entry):
            return
        self._store.discard(checkpoint)
        if position % BLOCK_TOKENS:
            self._store.discard(cells)

    def _keys(self, kv: KvSequence) -> Keys:
        return self._store.keys(kv.namespace, kv.tokens)
