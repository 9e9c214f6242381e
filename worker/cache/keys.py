"""The names of saved state: a chained hash of the namespace and of all tokens up to a position.

Equal prefixes get equal names in any process, so workers that share a directory need no other coordination.
"""

import hashlib
from array import array
from typing import Literal, NamedTuple

BLOCK_TOKENS = 256

Blob = bytes | bytearray
Kind = Literal["cells", "checkpoint"]


class Key(NamedTuple):
    parent: str
    """Names the whole blocks before the position."""
    offset: int
    """How far into its own block the position lies: 1 to BLOCK_TOKENS."""
    digest: str
    kind: Kind
    """Cells reach from the start of the block to the position. A checkpoint is the local state there."""


def block_start(position: int) -> int:
    """Where the block begins that holds the token before `position`."""
    return (position - 1) // BLOCK_TOKENS * BLOCK_TOKENS


class Keys:
    """The names of all prefixes of one list of tokens."""

    def __init__(self, namespace: str, tokens: list[int]) -> None:
        self._tokens = array("i", tokens)
        self._parents = [_hash(namespace.encode())]
        for end in range(BLOCK_TOKENS, len(tokens) + 1, BLOCK_TOKENS):
            self._parents.append(self._digest(end))

    def parent(self, start: int) -> str:
        """The parent of every key in the block that begins at `start`."""
        return self._parents[start // BLOCK_TOKENS]

    def at(self, position: int, kind: Kind) -> Key:
        start = block_start(position)
        return Key(self.parent(start), position - start, self._digest(position), kind)

    def _digest(self, position: int) -> str:
        start = block_start(position)
        return _hash(self.parent(start).encode() + self._tokens[start:position].tobytes())


def _hash(data: bytes) -> str:
    return hashlib.blake2b(data, digest_size=16).hexdigest()
