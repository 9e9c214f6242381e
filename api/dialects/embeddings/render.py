"""From a job's events to a list of embeddings."""

import struct
from base64 import b64decode
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from pydantic_core import to_json

from api.dialects.common.render.fold import usage_of
from api.http.json import Json
from shared.protocol.events import Event, Vectors

# Characters of base64 in a piece. Writing them as floats takes a millisecond or two.
_PIECE_CHARS = 64 * 1024


@dataclass(frozen=True)
class EmbeddingsRenderer:
    model: str
    count: int
    encoding: Literal["float", "base64"]

    def body(self, events: list[Event]) -> Iterator[bytes]:
        """The body's JSON in small pieces. A failed job raises here, before the first piece is sent."""
        tokens = usage_of(events).prompt_tokens
        usage = {"prompt_tokens": tokens, "total_tokens": tokens}
        return self._pieces(
            {"object": "list", "model": self.model, "usage": usage}, vectors_in(events, self.count)
        )

    def _pieces(self, head: Json, vectors: list[str]) -> Iterator[bytes]:
        opening = to_json(head)[:-1] + b',"data":['
        step = max(_PIECE_CHARS // len(vectors[0]), 1)
        for first in range(0, self.count, step):
            items = to_json(self._items(vectors[first : first + step], first))[1:-1]
            before = b"," if first else opening
            after = b"]}" if first + step >= self.count else b""
            yield before + items + after

    def _items(self, vectors: list[str], first: int) -> list[Json]:
        rendered = vectors if self.encoding == "base64" else map(floats_of, vectors)
        return [
            {"object": "embedding", "index": index, "embedding": vector}
            for index, vector in enumerate(rendered, first)
        ]


def vectors_in(events: list[Event], count: int) -> list[str]:
    vectors: list[str] = []
    for event in events:
        if isinstance(event, Vectors):
            if event.first != len(vectors):
                raise ValueError("the vectors are out of order")
            vectors += event.base64
    if len(vectors) != count:
        raise ValueError("the vectors are not one for each input")
    return vectors


def floats_of(vector: str) -> list[float]:
    data = b64decode(vector)
    return list(struct.unpack(f"<{len(data) // 4}f", data))
