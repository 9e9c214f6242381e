"""From a job's events to a list of embeddings."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from api.dialects.common.render.fold import usage_of
from api.dialects.common.render.vectors import floats_of, vectors_in
from api.http.json import Json, pieces_with_list
from shared.protocol.events import Event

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
        head = {"object": "list", "model": self.model, "usage": usage}
        vectors = vectors_in(events, self.count)
        return pieces_with_list(head, "data", vectors, max(_PIECE_CHARS // len(vectors[0]), 1), self._item)

    def _item(self, index: int, vector: str) -> Json:
        embedding = vector if self.encoding == "base64" else floats_of(vector)
        return {"object": "embedding", "index": index, "embedding": embedding}
