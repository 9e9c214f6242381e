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
_MAX_PROGRESS_BYTES_PER_TOKEN = 250_000  # Bounds the wear on an SSD.


class Offloader:
    def __init__(self, backend: Backend, store: Store) -> None:
        self._backend = backend
        self._store = store
        self._can_fork = backend.capacity.can_fork
        self._has_local_state = backend.capacity.has_local_state
        self._checkpoint_bytes = 0

    def must_stop_at_marks(self, kv: KvSequence) -> bool:
        """A window still reaches back over the chunk just decoded, so its checkpoints can wait for that."""
        return self._has_local_state and (self._backend.capacity.recurrent or not self._may_save(kv))

    def checkpoint_inside(self, kv: KvSequence, start: int) -> None:
        """Take the checkpoints that the last chunk, from `start` on, has passed."""
        if self._has_local_state and self._may_save(kv):
            for mark in kv.marks:
                if start < mark < len(kv.tokens):
                    self._checkpoint(kv, mark)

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
        if length > kv.prompt_length and length - kv.saved >= self._progress_tokens(tokens_per_s):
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
            self._discard(self._keys(kv), earlier)

    def before_eviction(self, kv: KvSequence) -> None:
        if not self._may_save(kv) or not self._store.room_bytes(may_persist=kv.retention == "disk"):
            return
        end = len(kv.tokens)
        last_mark = max((mark for mark in kv.marks if mark <= end), default=0)
        if kv.priority is Priority.BATCH and not kv.suspended:
            # A batch line has no follow-up. Only what lines share is worth keeping.
            end = min(kv.reused, end)
        elif end - last_mark < MIN_GAP and not kv.suspended and self._has_checkpoint(kv, last_mark):
            end = last_mark
        elif self._has_local_state and end >= MIN_SAVED_TOKENS:
            self._checkpoint(kv)
        if end >= MIN_SAVED_TOKENS:
            self._save(kv, end, skip=0)

    def thin(self, kv: KvSequence) -> None:
        """A long conversation's old checkpoints would otherwise push everything else out."""
        if surplus_mark(kv.marks, set()) is None:
            return
        keys = self._keys(kv)
        entries = {mark: self._store.in_ram(keys.at(mark, "checkpoint")) for mark in kv.marks}
        anchors = {mark: entry.anchor for mark, entry in entries.items() if entry}
        spared = {mark for mark, anchor in anchors.items() if anchor == "shared"}
        spared.add(max((mark for mark, anchor in anchors.items() if anchor == "user"), default=0))
        while (mark := surplus_mark(kv.marks, spared)) is not None:
            kv.marks.remove(mark)
            if mark in anchors:  # One that is only on disk may be an anchor too, and is left to age.
                self._discard(keys, mark)

    def discard_after(self, kv: KvSequence, length: int) -> None:
        """What was saved of an answer is of no use once a follow-up has replaced that answer."""
        for mark in kv.marks:
            if mark > length:
                self._discard(self._keys(kv), mark)

    def _may_save(self, kv: KvSequence) -> bool:
        return self._can_fork and kv.retention != "none"

    def _progress_tokens(self, tokens_per_s: float) -> float:
        replay_s = _CHECKPOINT_REPLAY_S if self._has_local_state else _REPLAY_S
        least = max(_MIN_PROGRESS_TOKENS, self._checkpoint_bytes / _MAX_PROGRESS_BYTES_PER_TOKEN)
        return max(replay_s * tokens_per_s, least)

    def _has_checkpoint(self, kv: KvSequence, position: int) -> bool:
        return position > 0 and self._store.in_ram(self._keys(kv).at(position, "checkpoint")) is not None

    def _checkpoint(self, kv: KvSequence, earlier: int | None = None) -> None:
        length, position = (earlier, kv.tiles.position(earlier)) if earlier else (len(kv.tokens), None)
        key = self._keys(kv).at(length, "checkpoint")
        if not self._store.in_ram(key) and (data := self._backend.save_checkpoint(kv.id, position)):
            self._checkpoint_bytes = len(data)
            may_persist = kv.retention == "disk" and length >= MIN_SAVED_TOKENS
            self._store.put(Entry(key, data, may_persist, anchor=kv.boundaries.anchors.get(length)))

    def _save(self, kv: KvSequence, end: int, *, skip: int) -> None:
        """Whole blocks up to `end`, and a part of a block up to each mark and to the end itself.

        It stops where the store has no more room, since a prompt's end is useless without its beginning.
        """
        store, may_persist = self._store, kv.retention == "disk"
        wanted = self._pieces(kv, end)
        store.touch(list(wanted), may_persist=False)  # So that other prompts make room for this one.
        room = store.room_bytes(may_persist=may_persist)
        for key, position in wanted.items():
            if entry := store.in_ram(key):
                room -= len(entry.data)
            elif key.kind == "cells" and position > skip:
                start, stop = map(kv.tiles.position, (block_start(position), position))
                data = self._backend.save_cells(kv.id, start, stop)
                if (
                    data is None
                    or len(data) > room
                    or store.put(Entry(key, data, may_persist)) & wanted.keys()
                ):
                    break
                room -= len(data)
        store.touch(list(wanted), may_persist=may_persist)
        if store.write_through and may_persist:
            kv.saved = end

    def _pieces(self, kv: KvSequence, end: int) -> dict[Key, int]:
        keys = self._keys(kv)
        stops = {end, *(mark for mark in kv.marks if mark <= end)}
        pieces: dict[Key, int] = {}
        for position in sorted({*range(BLOCK_TOKENS, end, BLOCK_TOKENS), *stops}):
            pieces[keys.at(position, "cells")] = position
            if self._has_local_state and position in stops:
                pieces[keys.at(position, "checkpoint")] = position
        return pieces

    def _discard(self, keys: Keys, position: int) -> None:
        self._store.discard(keys.at(position, "checkpoint"))
        if position % BLOCK_TOKENS:
            self._store.discard(keys.at(position, "cells"))

    def _keys(self, kv: KvSequence) -> Keys:
        return self._store.keys(kv.namespace, kv.tokens)
