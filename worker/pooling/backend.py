"""What the engine needs from an embedding model or a reranker."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

Pooled = NDArray[np.float32]
"""As the model pools it: not normalised, and not even sure to be finite."""


@dataclass(frozen=True)
class Capacity:
    slots: int
    context: int
    """The most tokens in one input."""
    batch_tokens: int
    """The most that share a batch. A longer input has one to itself, or several if the model `can_split`."""
    batch_inputs: int
    can_split: bool
    """Whether the model can read an input in parts. An encoder must see all of it at once."""


class Backend(Protocol):
    @property
    def capacity(self) -> Capacity: ...

    @property
    def width(self) -> int:
        """How many values a row has: a vector's dimensions, or a reranker's labels."""

    @property
    def replicas(self) -> Sequence["Backend"]:
        """The model on a part of the cores each, perhaps with less context. Empty if it `can_split`."""

    def embed(self, inputs: list[list[int]]) -> Pooled:
        """Run one batch, and return a row for each input."""

    def embed_part(self, tokens: list[int], position: int) -> Pooled:
        """Read on in the one input that is being read in parts, and return its vector so far.

        Position 0 begins another. Batches in between do not disturb it.
        """
