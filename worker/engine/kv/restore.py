"""Brings saved cells and a checkpoint back into the pool, a piece at a time, while other sequences run."""

import time
from collections import Counter, deque
from collections.abc import Callable
from concurrent.futures import Future, wait
from dataclasses import dataclass

from worker.cache import disk
from worker.cache.keys import BLOCK_TOKENS, Blob, Key
from worker.cache.ram import Entry
from worker.cache.store import Store
from worker.engine.backend import Backend
from worker.engine.kv.pool import KvSequence, Pool

QUICK_READ_S = 0.005
"""The engine waits this long for the disk before it goes on with other sequences."""

# Reading no further ahead keeps a prompt of many gigabytes out of RAM.
_READ_AHEAD = 4
_TURN_S = 0.1


@dataclass
class _Piece:
    key: Key
    end: int
    data: Blob | None
    """Held from the start if it is in RAM, where making room in the pool could evict it."""
    reading: Future[Blob | None] | None = None


class Restore:
    def __init__(
        self,
        backend: Backend,
        pool: Pool,
        store: Store,
        kv: KvSequence,
        tokens: list[int],
        tokens_per_s: float,
    ) -> None:
        """Extends `kv` to `tokens`. Unless it has all their cells already, it must end with a whole block."""
        self.hits = Counter({"pool": len(kv.tokens)})
        """How many tokens each tier has supplied."""
        self._backend, self._pool, self._store, self._kv, self._tokens = backend, pool, store, kv, tokens
        keys, length = store.keys(kv.namespace, tokens), len(tokens)
        starts = range(len(kv.tokens), length, BLOCK_TOKENS)
        wanted = [(keys.at(end, "cells"), end) for end in (min(s + BLOCK_TOKENS, length) for s in starts)]
        if backend.capacity.has_local_state:
            wanted.append((keys.at(length, "checkpoint"), length))
        self._pieces = deque(
            _Piece(key, end, entry.data if (entry := store.in_ram(key)) else None) for key, end in wanted
        )
        store.touch([key for key, _ in wanted], may_persist=kv.retention == "disk")
        self._progress_at = time.monotonic()
        # A disk that is slower than computing the tokens is not worth waiting for.
        computing_s = length / tokens_per_s if tokens_per_s else float("inf")
        self._deadline = self._progress_at + disk.PATIENCE_S + computing_s
        kv.restoring = True

    def advance(self, make_room: Callable[[int], bool]) -> bool:
        """Load what is ready. Returns whether the restore has ended, with all or part of its tokens."""
        turn_ends = time.monotonic() + _TURN_S
        while self._pieces and time.monotonic() < turn_ends:
            self._read_ahead()
            piece = self._pieces[0]
            if piece.reading and not wait([piece.reading], QUICK_READ_S).done:
                if time.monotonic() < min(self._progress_at + disk.PATIENCE_S, self._deadline):
                    return False
                self._give_up()
            elif self._load(piece, make_room):
                self._pieces.popleft()
                self._progress_at = time.monotonic()
            else:
                self._give_up()
        self._kv.restoring = bool(self._pieces)
        return not self._pieces

    def _read_ahead(self) -> None:
        for index in range(min(_READ_AHEAD, len(self._pieces))):
            piece = self._pieces[index]
            if piece.data is None and piece.reading is None:
                piece.reading = self._store.read_disk(piece.key)

    def _load(self, piece: _Piece, make_room: Callable[[int], bool]) -> bool:
        kv = self._kv
        data = piece.reading.result() if piece.reading else piece.data
        tokens = self._tokens[len(kv.tokens) : piece.end]
        if data is None or not make_room(len(tokens)):
            return False
        if piece.key.kind == "checkpoint":
            is_loaded = self._backend.load_checkpoint(kv.id, data)
        elif is_loaded := self._backend.load_cells(kv.id, len(kv.tokens), data):
            self._pool.append(kv, tokens)
            self.hits["disk" if piece.reading else "ram"] += len(tokens)
        if not is_loaded:
            self._store.discard(piece.key)
        elif piece.reading and piece.key.kind == "checkpoint":  # A burst on this prefix needs it next.
            self._store.put(Entry(piece.key, data, may_persist=True, on_disk=True))
        return is_loaded

    def _give_up(self) -> None:
        """A plain model goes on from the cells that it has. Without their checkpoint, cells are useless."""
        for piece in self._pieces:
            if piece.reading:
                piece.reading.cancel()
        self._pieces.clear()
        if self._backend.capacity.has_local_state:
            self._pool.clear(self._kv)
            self.hits.clear()
