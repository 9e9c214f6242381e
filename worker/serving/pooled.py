"""What embedding models and rerankers share: both make one row of each input, on the pooling engine."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeVar

from shared.errors import RelayError
from shared.protocol.events import Event, Relevance, Vectors
from shared.protocol.job import Truncation
from shared.redis.leases import Room
from worker.formats.vocabulary import Vocabulary
from worker.pooling.backend import Backend
from worker.pooling.engine import PoolingEngine
from worker.pooling.work import Pooling
from worker.serving.model import Prepared
from worker.serving.resume import fingerprint_of, written_under

QUICK_INPUTS = 16
QUICK_CHARS = 1024

T = TypeVar("T")


@dataclass(frozen=True)
class PooledModel:
    name: str
    digest: str
    backend: Backend
    vocabulary: Vocabulary
    devices: dict[str, int] = field(default_factory=dict, kw_only=True)

    chat_template = None

    @property
    def variant(self) -> str:
        return self.digest

    @property
    def slots(self) -> int:
        return self.backend.capacity.slots

    @property
    def context(self) -> int:
        return self.backend.capacity.context

    def engine(self) -> PoolingEngine:
        return PoolingEngine(self.backend)

    def _resumed(self, work: Pooling, history: list[Event]) -> Prepared:
        """Skips the inputs that earlier workers have answered."""
        fingerprint = fingerprint_of(self.digest, work.inputs)
        for event in written_under(fingerprint, history):
            if isinstance(event, Vectors | Relevance):
                work.done += len(event.base64 if isinstance(event, Vectors) else event.scores)
        longest = max(map(len, work.inputs))
        return Prepared(work, fingerprint, Room(needs=longest, prefers=longest))

    def _room(self, cut: Truncation) -> int:
        return min(cut.tokens or self.context, self.context)


def enough_of(text: str, tokenize: Callable[[str], T], cut: Truncation) -> T:
    """Tokenizes a text that will be cut. If it has too many tokens to count, half are more than enough."""
    while True:
        try:
            return tokenize(text)
        except RelayError:
            text = text[len(text) // 2 :] if cut.keeps_end else text[: len(text) // 2]


def cut_to(room: int, tokens: list[int], cut: Truncation) -> list[int]:
    return tokens[-room:] if cut.keeps_end else tokens[:room]
