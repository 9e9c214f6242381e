"""Encodes the tiles that running sequences have come to, in a thread beside the engine's."""

import time
from concurrent.futures import Future, wait

from shared.process.threads import in_daemon_thread
from worker.engine.backend import Chunk, PictureRows
from worker.engine.kv.pool import KvSequence
from worker.engine.pictures.tiles import Embedding, Placed
from worker.engine.sequence import Sequence

_PATIENCE_S = 0.02  # How long a new request, a cancel or a restore may wait while only a tile is encoded.
# The largest tiles take minutes on a small CPU.
_STUCK_S = 1800


class Encoder:
    def __init__(self, running: dict[Sequence, KvSequence]) -> None:
        self._running = running
        self._wanted: dict[tuple[Sequence, Placed], Future[Embedding] | None] = {}
        """Oldest first, so that pictures of many tiles take turns. None until it is begun."""
        self._current: Future[Embedding] | None = None
        self._began = 0.0

    @property
    def is_busy(self) -> bool:
        return self._current is not None and not self._current.done()

    def advance(self, sequences: list[Sequence]) -> list[tuple[Sequence, BaseException]]:
        """Begin the next tile of one of these sequences. Returns those whose tile cannot be encoded."""
        if self.is_busy and time.monotonic() - self._began > _STUCK_S:
            raise TimeoutError(f"encoding one tile has lasted {_STUCK_S} s")  # Only a new process mends that.
        wanted = {(each, placed): None for each, kv in self._running.items() if (placed := tile_at(kv))}
        self._wanted = {key: self._wanted.get(key) for key in self._wanted | wanted if key in wanted}
        waiting = [key for key, future in self._wanted.items() if future is None and key[0] in sequences]
        if waiting and not self.is_busy:
            sequence, placed = min(waiting, key=lambda key: key[0].generation.priority)
            # A new thread each time: while a thread that has computed lives, OpenMP lets no other spin.
            self._current = in_daemon_thread(placed.tile.encode, "encoder")
            self._wanted[sequence, placed] = self._current
            self._began = time.monotonic()
        return [
            (sequence, error)
            for (sequence, _), future in self._wanted.items()
            if future and future.done() and (error := future.exception())
        ]

    def chunk(self, sequences: list[Sequence], size: int) -> tuple[Sequence, Chunk] | None:
        """The next rows of an encoded tile: at most `size`, unless the tile must stay whole."""
        for (sequence, placed), future in self._wanted.items():
            if sequence in sequences and future and future.done() and not future.exception():
                return sequence, _chunk(self._running[sequence], placed, future.result(), size)
        return None

    def wait(self, timeout_s: float | None = _PATIENCE_S) -> None:
        """For the tile that is being encoded. Polling would take time from the threads that do it."""
        if self._current:
            wait([self._current], timeout_s)


def tile_at(kv: KvSequence) -> Placed | None:
    """The tile that holds the sequence's next token."""
    placed = kv.tiles.next_from(len(kv.tokens))
    return placed if placed and placed.start <= len(kv.tokens) and not kv.restoring else None


def _chunk(kv: KvSequence, placed: Placed, embedding: Embedding, size: int) -> Chunk:
    tile, done = placed.tile, len(kv.tokens) - placed.start
    part = slice(done, done + size if tile.is_causal else None)
    positions = embedding.offsets[part] + embedding.moves * kv.tiles.position(placed.start)
    rows = PictureRows(embedding.rows[part], positions, tile.is_causal)
    return Chunk(
        kv.id, len(kv.tokens), tile.tokens[part], 0, shift=len(kv.tokens) - int(positions[0, 0]), picture=rows
    )
