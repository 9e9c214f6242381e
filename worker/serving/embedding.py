"""A model that makes embeddings, and how a job becomes inputs for it."""

from dataclasses import dataclass
from functools import partial

from shared.errors import RelayError, context_exceeded
from shared.protocol.events import Event
from shared.protocol.job import Embed, Job, Tokenize, Truncation
from worker.formats.raw import check_tokens
from worker.pooling.outputs import unit_vectors
from worker.pooling.work import Pooling
from worker.serving.model import Emit, Prepared, not_supported
from worker.serving.pooled import QUICK_CHARS, QUICK_INPUTS, PooledModel, cut_to, enough_of
from worker.serving.tokenize import tokens_of_text

_FOREIGN_IDS = (
    " Token ids must be this model's own. LangChain sends OpenAI's unless check_embedding_ctx_length=False."
)


@dataclass(frozen=True)
class EmbeddingModel(PooledModel):
    head: list[int]
    tail: list[int]
    """The tokens that the model expects before and after a text, such as CLS and SEP."""

    tasks = frozenset({"embed"})

    def is_quick(self, job: Job) -> bool:
        inputs = job.task.inputs if isinstance(job.task, Embed) else []
        return 0 < len(inputs) <= QUICK_INPUTS and sum(map(len, inputs)) <= QUICK_CHARS

    def tokenize(self, task: Tokenize, created: int) -> list[int]:
        if not isinstance(task.source, str):
            raise not_supported(self)
        tokens = tokens_of_text(task.source, task, self.vocabulary)
        return self.framed(tokens) if task.adds_bos else tokens

    def prepare(self, job: Job, history: list[Event], emit: Emit) -> Prepared:
        task = job.task
        if not isinstance(task, Embed):
            raise not_supported(self)
        inputs = [
            self._tokens(source, task.truncation, f"input[{index}]")
            for index, source in enumerate(task.inputs)
        ]
        output = partial(unit_vectors, dimensions=self._dimensions(task))
        return self._resumed(Pooling(inputs, output, emit), history)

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
            tokens = cut_to(self._room(cut), source, cut) if cut else source
            try:
                check_tokens(tokens, self.vocabulary, param)
            except RelayError as error:
                raise RelayError(400, error.message + _FOREIGN_IDS, param=param) from None
        if not tokens:
            raise RelayError(400, f"{param}: has no tokens.", param=param)
        if len(tokens) > self.context:
            raise self._too_long(param, str(len(tokens)))
        return tokens

    def _cut_text(self, text: str, cut: Truncation) -> list[int]:
        """Leaves room for the frame."""
        room = self._room(cut) - len(self.head) - len(self.tail)
        if room < 1:
            param = "truncate_prompt_tokens"
            raise RelayError(400, f"{param}: leaves no room beside the model's special tokens.", param=param)
        return cut_to(room, enough_of(text, self.vocabulary.tokenize, cut), cut)

    def _too_long(self, param: str, length: str) -> RelayError:
        return context_exceeded(self.context, f"{param} has {length}. Split or shorten it", param)
