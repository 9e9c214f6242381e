"""A context's KV memory: sharing, cutting, saving and loading it. worker/engine/backend.py has the terms."""

import ctypes
from typing import Any

import llama_cpp
import numpy as np

from worker.cache.keys import Blob
from worker.engine.backend import Capacity, Chunk

_WHOLE = 0
_LOCAL_STATE = llama_cpp.LLAMA_STATE_SEQ_FLAGS_PARTIAL_ONLY
_BYTES = ctypes.POINTER(ctypes.c_uint8)


class Memory:
    def __init__(self, context: Any, capacity: Capacity) -> None:
        self.scratch = capacity.seq_ids
        """One more sequence than the engine knows of. It is empty between calls, except under a draft."""
        self._context = context
        self._memory = llama_cpp.llama_get_memory(context)
        self._window = capacity.window
        self._recurrent = capacity.recurrent
        self._blank_states: list[Blob | None] = []

    def learn_blank_states(self) -> None:
        """Call this once, with one token in the scratch sequence.

        llama.cpp has no call that drops only a sequence's local state, but loading another replaces it. An
        empty one clears a recurrent state. It leaves a window alone, which a window of one token does not.
        """
        if self._window:
            self._blank_states.append(self.save_checkpoint(self.scratch))
        self.clear(self.scratch)
        if self._recurrent:
            self._blank_states.append(self.save_checkpoint(self.scratch))

    def begin_draft(self, chunk: Chunk) -> None:
        """A recurrent state is copied on write, so the scratch sequence keeps the old one on the device."""
        if self._recurrent:
            self._share(chunk.seq_id, self.scratch, 0, -1)

    def settle_draft(self, chunk: Chunk, length: int) -> int:
        if not self._recurrent:
            self._cut(chunk.seq_id, length)
            return length
        if length < chunk.position + len(chunk.tokens):
            self.clear(chunk.seq_id)
            self._share(self.scratch, chunk.seq_id, 0, -1)
            length = chunk.position
        self.clear(self.scratch)
        return length

    def can_rewind(self, seq_id: int, length: int) -> bool:
        if self._recurrent:
            return llama_cpp.llama_memory_seq_pos_max(self._memory, seq_id) == length - 1
        if self._window:  # A window that has slid on has lost tokens which the earlier position looks at.
            oldest = llama_cpp.llama_memory_seq_pos_min(self._memory, seq_id)
            return 0 <= oldest <= max(length - self._window + 1, 0)
        return True

    def fork(self, source: int, target: int, length: int) -> bool:
        is_whole = self.can_rewind(source, length)
        self._share(source, target, 0, length)
        if not is_whole:
            return self._drop_local_state(target)
        # llama.cpp never recycles a window's cells while they are shared, so the target gets a copy.
        return not self._window or self._reload_local_state(target)

    def rewind(self, seq_id: int, length: int) -> bool:
        if not self.can_rewind(seq_id, length) and not self._drop_local_state(seq_id):
            return False
        return self._cut(seq_id, length)

    def clear(self, seq_id: int) -> None:
        self._cut(seq_id, 0)

    def save_cells(self, seq_id: int, start: int, end: int) -> Blob | None:
        self._share(seq_id, self.scratch, start, end)
        data = self._save(self.scratch, _WHOLE) if self._drop_local_state(self.scratch) else None
        self.clear(self.scratch)
        return data

    def load_cells(self, seq_id: int, start: int, data: Blob) -> bool:
        """Through the scratch sequence, since llama.cpp empties the sequence that it loads into."""
        is_loaded = self._load(self.scratch, data, _WHOLE)
        if is_loaded:
            self._share(self.scratch, seq_id, start, -1)
        self.clear(self.scratch)
        return is_loaded

    def save_checkpoint(self, seq_id: int, length: int | None = None) -> Blob | None:
        if length is None:
            return self._save(seq_id, _LOCAL_STATE)
        self._share(seq_id, self.scratch, max(length - self._window, 0), length)
        data = self._save(self.scratch, _LOCAL_STATE)
        self.clear(self.scratch)
        return data

    def load_checkpoint(self, seq_id: int, data: Blob) -> bool:
        return self._load(seq_id, data, _LOCAL_STATE)

    def _reload_local_state(self, seq_id: int) -> bool:
        return self._load(seq_id, self.save_checkpoint(seq_id), _LOCAL_STATE)

    def _drop_local_state(self, seq_id: int) -> bool:
        return all(self._load(seq_id, blank, _LOCAL_STATE) for blank in self._blank_states)

    def _share(self, source: int, target: int, start: int, end: int) -> None:
        llama_cpp.llama_memory_seq_cp(self._memory, source, target, start, end)

    def _cut(self, seq_id: int, length: int) -> bool:
        return llama_cpp.llama_memory_seq_rm(self._memory, seq_id, length, -1)

    def _save(self, seq_id: int, flags: int) -> Blob | None:
        data = bytearray(llama_cpp.llama_state_seq_get_size_ext(self._context, seq_id, flags))
        written = llama_cpp.llama_state_seq_get_data_ext(
            self._context, _pointer(data), len(data), seq_id, flags
        )
        return data if 0 < written == len(data) else None

    def _load(self, seq_id: int, data: Blob | None, flags: int) -> bool:
        if not data:
            return False
        read = llama_cpp.llama_state_seq_set_data_ext(self._context, _pointer(data), len(data), seq_id, flags)
        return read == len(data)


def _pointer(data: Blob) -> Any:
    return np.frombuffer(data, np.uint8).ctypes.data_as(_BYTES)
