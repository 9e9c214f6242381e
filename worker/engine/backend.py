"""What the engine needs from a model."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

Logits = NDArray[np.float32]


@dataclass(frozen=True, slots=True)
class Chunk:
    """Consecutive tokens of one sequence in a batch."""

    lane: int
    position: int
    tokens: list[int]
    outputs: int
    """How many of its last tokens need logits. A batch has no more of these than there are lanes."""


@dataclass(frozen=True)
class Capacity:
    slots: int
    context: int
    kv_tokens: int
    lanes: int
    """How many sequences the KV pool tells apart, running and cached together."""
    batch_tokens: int
    can_share: bool
    """Whether one lane can take over the first part of another. Recurrent and windowed models cannot."""


class Backend(Protocol):
    @property
    def capacity(self) -> Capacity: ...

    def decode(self, chunks: list[Chunk]) -> list[Logits] | None:
        """Return a row of logits for each of the chunks' outputs, in order, valid until the next call.

        None means that the KV pool has no room, and that nothing has changed.
        """

    def share(self, source: int, target: int, length: int) -> None:
        """Make the first tokens of `source` those of the empty lane `target`, without copying them."""

    def truncate(self, lane: int, length: int) -> bool:
        """Keep a lane's first tokens. False means that the model cannot go on from there."""
