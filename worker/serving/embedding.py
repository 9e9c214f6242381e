"""A model that makes embeddings, and how a job becomes inputs for it."""

from dataclasses import dataclass, field

from shared.errors import RelayError, context_exceeded
from shared.protocol.events import Event, Vectors
from shared.protocol.job import Embed, Job, Tokenize, Truncation
from shared.redis.leases import Room
from worker.embedding.backend import Backend
from worker.embedding.engine import EmbeddingEngine
from worker.embedding.work import Embedding
from worker.formats.raw import check_tokens
from worker.formats.vocabulary import Vocabulary
from worker.serving.model import Emit, Prepared, not_supported
from worker.serving.resume import fingerprint_of, written_under
from worker.serving.tokenize import tokens_of_text

_FOREIGN_IDS = (
    " Token ids must be this model's own. LangChain sends OpenAI's unless check_embedding_ctx_length=False."
)
_QUICK_INPUTS = 16
_QUICK_CHARS = 1024


@dataclass(frozen=True)
class EmbeddingModel:
    name: str
    digest: str
    backend: Backend
    vocabulary: Vocabulary
    head: list[int]
    tail: list[int]
    """The tokens that the model expects before and after a text, such as CLS and SEP."""
    devices: dict[str, int] = field(default_factory=dict)

    tasks = frozenset({"embed"})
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

    def engine(self) -> EmbeddingEngine:
        return EmbeddingEngine(self.backend)

    def is_quick(self, job: Job) -> bool:
        inputs = job.task.inputs if isinstance(job.task, Embed) else []
        return 0 < len(inputs) <= _QUICK_INPUTS and sum(map(len, inputs)) <= _QUICK_CHARS

    def tokenize(self, task: Tokenize, created: int) -> list[int]:
        if not isinstance(task.source, str):
            raise not_supported(self)
        tokens = tokens_of_text(task.source, task, self.vocabulary)
        return self.framed(tokens) if task.adds_bos else tokens

    def prepare(self, job: Job, history: list[Event], emit: Emit) -> Prepared:
        """Check every input, and skip those that earlier workers embedded."""
        task = job.task
        if not isinstance(task, Embed):
            raise not_supported(self)
        inputs = [
            self._tokens(source, task.truncation, f"input[{index}]")
            for index, source in enumerate(task.inputs)
        ]
        work = Embedding(inputs, self._dimensions(task), emit)
        fingerprint = fingerprint_of(self.digest, inputs)
        written = written_under(fingerprint, history)
        work.done = sum(len(event.base64) for event in written if isinstance(event, Vectors))
        longest = max(map(len, inputs))
        return Prepared(work, fingerprint, Room(needs=longest, prefers=longest))

    def framed(self, tokens: list[int]) -> list[int]:
        return self.head + tokens + self.tail

    def _dimensions(self, task: Embed) -> int:
        width = self.backend.width
        if task.dimensions and task.dimensions > width:
            raise RelayError(400, f"dimensions: this model's vectors have only {width}.", param="dimensions")
        return task.dimensions or width

    def _tokens(self, source: str | list[int], cut: Truncation | None, param: str) -> list[int]:
        """Token ids are taken as they are. A text is framed as the model expects."""
        if isinstance(source, str) and cut:
            tokens = self.framed(self._cut_text(source, cut))
        elif isinstance(source, str):
            try:
                tokens = self.framed(self.vocabulary.tokenize(source))
            except RelayError:
                raise self._too_long(param, "too many to count") from None
        else:
            tokens = _cut(source, self._room(cut), cut) if cut else source
            try:
                check_tokens(tokens, self.vocabulary, param)
            except RelayError as error:
                raise RelayError(400, error.message + _FOREIGN_IDS, param=param) from None
        if not tokens:
            raise RelayError(400, f"{param}: has no tokens.", param=param)
        if len(tokens) > self.context:
            raise self._too_long(param, str(len(tokens)))
        return tokens

    def _room(self, cut: Truncation) -> int:
        return min(cut.tokens or self.context, self.context)

    def _cut_text(self, text: str, cut: Truncation) -> list[int]:
        """Leaves room for the frame."""
        room = self._room(cut) - len(self.head) - len(self.tail)
        if room < 1:
            param = "truncate_prompt_tokens"
            raise RelayError(400, f"{param}: leaves no room beside the model's special tokens.", param=param)
        while True:
            try:
                return _cut(self.vocabulary.tokenize(text), room, cut)
            except RelayError:  # Too many tokens to count, so half of them are still more than enough.
                text = text[len(text) // 2 :] if cut.keeps_end else text[: len(text) // 2]

    def _too_long(self, param: str, length: str) -> RelayError:
        return context_exceeded(self.context, f"{param} has {length}. Split or shorten it", param)


def _cut(tokens: list[int], room: int, cut: Truncation) -> list[int]:
    return tokens[-room:] if cut.keeps_end else tokens[:room]
