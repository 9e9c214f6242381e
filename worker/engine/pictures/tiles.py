"""Pictures in a prompt. A *tile* is a part of a picture that the projector encodes at once.

A tile stands in the prompt as a run of negative token ids, which are a hash of what it shows. So caches and
fingerprints tell pictures apart as they do texts. A sequence never starts inside a tile: some models attend
across a whole one, and with M-RoPE all its cells have the same position.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


class TileShape(NamedTuple):
    length: int
    span: int
    is_causal: bool


@dataclass(frozen=True, eq=False)
class Embedding:
    """What the model reads in place of a tile's tokens."""

    rows: NDArray[np.float32]
    offsets: NDArray[np.int32]
    """The four coordinates of each row's position, if the tile is at position 0."""
    moves: NDArray[np.int32]
    """For each of the four, 1 if it moves with the tile."""


@dataclass(frozen=True, eq=False)
class Tile:
    tokens: list[int]
    span: int
    """How many positions it takes. With M-RoPE they are fewer than its tokens."""
    is_causal: bool
    """If not, it must be decoded in one micro-batch."""
    encode: Callable[[], Embedding]
    """It may take seconds. Only one tile is encoded at a time."""


class Placed(NamedTuple):
    start: int
    end: int
    tile: Tile


class Tiles:
    """Where the tiles lie in one prompt."""

    def __init__(self, prompt: Iterable[int] = (), tiles: Iterable[Tile] = ()) -> None:
        self._placed = _find(list(prompt), tiles)
        self._ends = [placed.end for placed in self._placed]
        savings = (len(placed.tile.tokens) - placed.tile.span for placed in self._placed)
        self._shifts = list(accumulate(savings, initial=0))

    def __bool__(self) -> bool:
        return bool(self._placed)

    def next_from(self, index: int) -> Placed | None:
        """The tile that holds the token at this index, or else the next one."""
        number = bisect_right(self._ends, index)
        return self._placed[number] if number < len(self._placed) else None

    def floor(self, length: int) -> int:
        """The longest prefix of at most this length that cuts no tile."""
        placed = self.next_from(length)
        return min(length, placed.start) if placed else length

    def ceiling(self, length: int) -> int:
        placed = self.next_from(length)
        return placed.end if placed and placed.start < length else length

    def position(self, length: int) -> int:
        """The model's position after this many tokens. A tile that is cut counts wholly to what follows."""
        return self.floor(length) - self._shifts[bisect_right(self._ends, length)]


def without_tiles(tokens: list[int]) -> list[int]:
    return [token for token in tokens if token >= 0]


def _find(prompt: list[int], tiles: Iterable[Tile]) -> list[Placed]:
    by_first_token: dict[int, list[Tile]] = defaultdict(list)
    for tile in tiles:
        by_first_token[tile.tokens[0]].append(tile)
    placed: list[Placed] = []
    start = 0
    while by_first_token and start < len(prompt):
        if prompt[start] >= 0:
            start += 1
            continue
        candidates = by_first_token[prompt[start]]
        tile = next(each for each in candidates if prompt[start : start + len(each.tokens)] == each.tokens)
        placed.append(Placed(start, start + len(tile.tokens), tile))
        start += len(tile.tokens)
    return placed
