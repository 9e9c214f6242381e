"""What the queue needs from a loaded model, whatever its kind."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from shared.errors import RelayError
from shared.protocol.events import Event
from shared.protocol.job import Job, Tokenize
from shared.redis.leases import Room
from worker.engine.loop import Loop, Work
from worker.formats.vocabulary import Vocabulary

Emit = Callable[[list[Event]], None]


class Prepared(NamedTuple):
    work: Work
    fingerprint: str
    room: Room = Room()


class ServedModel(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def digest(self) -> str:
        """Names the weights."""

    @property
    def variant(self) -> str:
        """Names the weights, the template and the family. Only workers of one variant share an answer."""

    @property
    def vocabulary(self) -> Vocabulary: ...

    @property
    def chat_template(self) -> str | None: ...

    @property
    def tasks(self) -> frozenset[str]:
        """The kinds of task that its engine computes, and "pictures" if it sees. Any model also tokenizes."""

    @property
    def slots(self) -> int: ...

    @property
    def context(self) -> int: ...

    @property
    def devices(self) -> dict[str, int]:
        """How many layers each device computes."""

    def engine(self) -> Loop[Any]: ...

    def prepare(self, job: Job, history: list[Event], emit: Emit) -> Prepared:
        """Check a job against the model, and replay what earlier workers wrote."""

    def tokenize(self, task: Tokenize, created: int) -> list[int]: ...

    def is_quick(self, job: Job) -> bool:
        """Whether the job takes so little time that a hop to a thread or to Redis would show."""


def not_supported(model: ServedModel) -> RelayError:
    if "embed" in model.tasks:
        reason = "makes embeddings, and neither generates text nor ranks documents. Use /v1/embeddings."
    elif "rerank" in model.tasks:
        reason = "ranks documents, and makes neither text nor embeddings. Use /v1/rerank."
    else:
        reason = "generates text. It makes no embeddings and ranks no documents."
    return RelayError(400, f"The model {model.name!r} {reason}", param="model", code="model_not_supported")
