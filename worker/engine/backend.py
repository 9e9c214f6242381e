"""What the engine needs from a model.

A model remembers a sequence in two ways. *Cells* hold one token each for the layers with full attention.
Sequences can share them, and cut them at any length. *Local state* is a sliding window or a recurrent state.
It belongs to one sequence and one position, and a *checkpoint* is a copy of it. Plain models have none.

Outside a chunk, a length is in the model's positions: see `Tiles.position`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from worker.cache.keys import Blob

Logits = NDArray[np.float32]


@dataclass(frozen=True, eq=False)
class PictureRows:
    """What the model reads in place of a chunk's tokens, with four coordinates for each row's position."""

    rows: NDArray[np.float32]
    positions: NDArray[np.int32]
    is_causal: bool


@dataclass(frozen=True, slots=True)
class Chunk:
    """Consecutive tokens of one sequence in a batch."""

    seq_id: int
    position: int
    tokens: list[int]
    outputs: int
    """How many of the last tokens need logits."""
    guesses: int = 0
    """How many of the last tokens are a draft. On a recurrent model, only one chunk may have any."""
    shift: int = 0
    """By how much the model's position is below `position`, as a picture can take fewer than its tokens."""
    picture: PictureRows | None = None
    """A chunk with a picture is alone in its batch."""


@dataclass(frozen=True)
class Capacity:
    slots: int
    context: int
    kv_tokens: int
    """How many cells the pool has. The windows of all sequences together get no more than that either."""
    seq_ids: int
    """How many sequences the pool tells apart, running and cached together."""
    batch_tokens: int
    batch_outputs: int
    window: int = 0
    recurrent: bool = False
    can_fork: bool = True
    """False for a memory that can be neither shared nor cut. A sequence can then only be extended."""

    @property
    def has_local_state(self) -> bool:
        return self.recurrent or self.window > 0


class Backend(Protocol):
    @property
    def capacity(self) -> Capacity: ...

    def decode(self, chunks: list[Chunk], meanwhile: Callable[[], None] | None = None) -> list[Logits] | None:
        """Return a row of logits for each of the chunks' outputs, in order, valid until the next call.

        None means that the KV pool has no room, and that nothing has changed. Otherwise `meanwhile` is called
        once the work is handed to the device, so that on a GPU it costs no time.
        """

    def rest(self) -> None:
        """Leave the cores to the thread that encodes a picture, until the next `decode`."""

    def settle_draft(self, chunk: Chunk, length: int) -> int:
        """Must follow for each chunk with guesses. Drops what lies past `length`, and returns the new length.

        A recurrent model goes back to the start of the chunk unless all guesses were right.
        """

    def can_rewind(self, seq_id: int, length: int) -> bool:
        """Whether the local state at this length is still there, so that no checkpoint is needed."""

    def fork(self, source: int, target: int, length: int) -> bool:
        """Share the first cells of `source` with the empty `target`. False means that it must be cleared.

        Where `source` cannot be rewound to `length`, the target then needs a checkpoint.
        """

    def rewind(self, seq_id: int, length: int) -> bool:
        """As `fork`, but in place."""

    def clear(self, seq_id: int) -> None: ...

    def save_cells(self, seq_id: int, start: int, end: int) -> Blob | None: ...

    def load_cells(self, seq_id: int, start: int, data: Blob) -> bool:
        """Append cells to a sequence of length `start`, which then needs a checkpoint."""

    def save_checkpoint(self, seq_id: int, length: int | None = None) -> Blob | None:
        """The local state at the sequence's end, or a window at a `length` inside the last chunk decoded."""

    def load_checkpoint(self, seq_id: int, data: Blob) -> bool:
        """For a sequence with just the cells up to the checkpoint. False means that it must be cleared."""
