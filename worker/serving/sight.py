"""How a model sees: the size at which it takes a picture, and the tokens and tiles that stand for it."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from shared.errors import StartupError
from shared.limits.sized_cache import SizedCache
from shared.pictures import KEPT_PIXELS, PictureFile
from shared.pictures.decode import rgb_pixels, scaled
from worker.engine.pictures.tiles import Embedding, Tile, TileShape

if TYPE_CHECKING:
    from worker.llama.projector import Cut, Projector

Size = tuple[int, int]

_CACHE_BYTES = 128 * 2**20
# mtmd rounds the short side of a sliver down to nothing, so a picture is padded to within these.
_LEAST_SIDE, _MOST_ASPECT = 32, 32
LARGE = (int(KEPT_PIXELS**0.5),) * 2
_SHRINK = 0.9


@dataclass(frozen=True)
class Seen:
    tokens: dict[str, list[int]]
    """What stands in the prompt for each picture, by its digest."""
    tiles: list[Tile]


class Sight:
    def __init__(self, projector: "Projector", digest: str, max_tokens: int | None, micro_batch: int) -> None:
        self._projector = projector
        self._identity = f"{digest} {max_tokens}"
        self._max_tokens = max_tokens
        self._micro_batch = micro_batch
        self._encoded: SizedCache[Embedding] = SizedCache(_CACHE_BYTES)
        """For a picture whose cells have gone, or that comes after other text than before."""
        least = projector.cut((_LEAST_SIDE, _LEAST_SIDE)).tiles
        if not self._fits(least):
            tokens = sum(tile.length for tile in least)
            limit = f"--image-tokens {max_tokens}" if max_tokens and tokens > max_tokens else "a micro-batch"
            raise StartupError(f"This model takes at least {tokens} tokens for a picture: more than {limit}.")

    def see(self, files: Mapping[str, PictureFile], kept_for: str | None) -> Seen:
        """It is quick, since no pixel is touched before a tile is encoded.

        Encoded tiles are kept for one tenant only, or speed would tell a key what another has sent.
        """
        seen = Seen({}, [])
        for digest, file in files.items():
            size, parts = self._fit((file.width, file.height))
            picture = _Picture(self._projector, file, size)
            tokens = seen.tokens[digest] = []
            for number, part in enumerate(parts):
                if not isinstance(part, TileShape):
                    tokens += part
                    continue
                name = f"{self._identity} {digest} {size} {number}"
                encode = (
                    picture.encode if kept_for is None else partial(self._cached, (kept_for, name), picture)
                )
                tile = Tile(_tokens_of(name, part.length), part.span, part.is_causal, partial(encode, number))
                seen.tiles.append(tile)
                tokens += tile.tokens
        return seen

    def _fit(self, size: Size) -> tuple[Size, list[list[int] | TileShape]]:
        """The largest size within the limits. `__init__` has made sure that the least size fits."""
        while not self._fits((cut := self._projector.cut(_canvas(size))).tiles):
            size = scaled(size, _SHRINK)
        return size, cut.parts

    def _fits(self, tiles: list[TileShape]) -> bool:
        if self._max_tokens and sum(tile.length for tile in tiles) > self._max_tokens:
            return False
        return all(tile.is_causal or tile.length <= self._micro_batch for tile in tiles)

    def _cached(self, key: tuple[str, str], picture: "_Picture", part: int) -> Embedding:
        def encode() -> tuple[Embedding, int]:
            embedding = picture.encode(part)
            return embedding, embedding.rows.nbytes + embedding.offsets.nbytes

        return self._encoded.get(key, encode)


class _Picture:
    """Holds the pixels from the first tile that is encoded to the last."""

    def __init__(self, projector: "Projector", file: PictureFile, size: Size) -> None:
        self._projector, self._file, self._size = projector, file, size
        self._cut: Cut | None = None

    def encode(self, part: int) -> Embedding:
        canvas = _canvas(self._size)
        cut = self._cut or self._projector.cut(canvas, rgb_pixels(self._file, self._size, canvas))
        is_last = not any(isinstance(later, TileShape) for later in cut.parts[part + 1 :])
        self._cut = None if is_last else cut
        return cut.encode(part)


def _canvas(size: Size) -> Size:
    least = max(_LEAST_SIDE, -(-max(size) // _MOST_ASPECT))
    return max(size[0], least), max(size[1], least)


def _tokens_of(name: str, count: int) -> list[int]:
    bits = np.frombuffer(hashlib.shake_128(name.encode()).digest(4 * count), "<i4")
    tokens: list[int] = (bits | np.int32(-(2**31))).tolist()
    return tokens
