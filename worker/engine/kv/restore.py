"""Brings saved cells and a checkpoint back into the pool, a piece at a time, while other sequences run."""

import time
from collections import Counter, deque
from collections.abc import Callable
from concurrent.futures import Future, wait
from dataclasses import dataclass

from worker.cache import disk
from worker.cache.keys import BLOCK_TOKENS, Blob, Key, Keys
from worker.cache.ram import Entry
from worker.cache.store import Store
from worker.engine.backend import Backend
from worker.engine.kv.pool import KvSequence, Pool

QUICK_READ_S = 0.005
"""The engine waits this long for the disk before it goes on with other sequences."""

# Reading no further ahead keeps a prompt of many gigabytes out of RAM.
_READ_AHEAD = 4
_TURN_S = 0.1
_CHECKPOINT_PATIENCE = 4  # A checkpoint can be twenty times the size of a block.


@dataclass
class Piece:
    key: Key
    end: int
    entry: Entry | None = None
    """Held from the start if it is in RAM, where making room in the pool could evict it."""
    reading: Future[Blob | None] | None = None


def find_pieces(store: Store, keys: Keys, start: int, end: int, *, with_checkpoint: bool) -> list[Piece]:
    """What extends a sequence from `start`, which is the start of a block unless it is `end` already."""
    ends = [min(position + BLOCK_TOKENS, end) for position in range(start, end, BLOCK_TOKENS)]
    pieces = [Piece(keys.at(position, "cells"), position) for position in ends]
    if with_checkpoint:
        pieces.append(Piece(keys.at(end, "checkpoint"), end))
    for piece in pieces:
        piece.entry = store.in_ram(piece.key)
    return pieces


class Restore:
    def __init__(
        self,
        backend: Backend,
        pool: Pool,
        store: Store,
        kv: KvSequence,
        tokens: list[int],
        pieces: list[Piece],
        tokens_per_s: float,
    ) -> None:
        self.failed = False
        self.hits = Counter({"pool": len(kv.tokens)})
        """How many tokens each tier has supplied."""
        self._backend, self._pool, self._store, self._kv, self._tokens = backend, pool, store, kv, tokens
        self._pieces = deque(pieces)
        store.touch([piece.key for piece in pieces], may_persist=kv.retention == "disk")
        self._progress_at = time.monotonic()
        # A disk that is slower than computing the tokens is not worth waiting for.
        computing_s = len(tokens) / tokens_per_s if tokens_per_s else float("inf")
        self._deadline = self._progress_at + disk.PATIENCE_S + computing_s
        kv.restoring = True

    def advance(self, make_room: Callable[[int], bool]) -> bool:
        """Load what is ready. Returns whether the restore has ended, which it also does by failing."""
        turn_ends = time.monotonic() + _TURN_S
        while self._pieces and time.monotonic() < turn_ends:
            self._read_ahead()
            piece = self._pieces[0]
            if piece.reading and not wait([piece.reading], QUICK_READ_S).done:
                patience_s = disk.PATIENCE_S * (_CHECKPOINT_PATIENCE if piece.key.kind == "checkpoint" else 1)
                if time.monotonic() < min(self._progress_at + patience_s, self._deadline):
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
            if piece.entry is None and piece.reading is None:
                piece.reading = self._store.read_disk(piece.key)

    def _load(self, piece: Piece, make_room: Callable[[int], bool]) -> bool:
        kv = self._kv
        data = piece.entry.data if piece.entry else piece.reading.result() if piece.reading else None
        tokens = self._tokens[len(kv.tokens) : piece.end]
        if data is None or not make_room(len(tokens)):
            return False
        if piece.key.kind == "checkpoint":
            is_loaded = self._backend.load_checkpoint(kv.id, data)
        elif is_loaded := self._backend.load_cells(kv.id, kv.tiles.position(len(kv.tokens)), data):
            self._pool.append(kv, tokens)
            self.hits["disk" if piece.reading else "ram"] += len(tokens)
        if not is_loaded:
            self._store.discard(piece.key)
        elif piece.key.kind == "checkpoint" and not self._store.in_ram(piece.key):
            # A burst on this prefix, or a retry, needs it next.
            self._store.put(piece.entry or Entry(piece.key, data, may_persist=True, on_disk=True))
        return is_loaded

    def _give_up(self) -> None:
        for piece in self._pieces:
            if piece.reading:
                piece.reading.cancel()
        self._pieces.clear()
        self.failed = True
