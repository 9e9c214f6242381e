"""A model that scores documents against a query, and how a job becomes inputs for it."""

from collections.abc import Callable
from dataclasses import dataclass

from shared.errors import RelayError, context_exceeded
from shared.limits.budget import checkpoint
from shared.protocol.events import Event
from shared.protocol.job import Job, Rerank, Tokenize, Truncation
from worker.formats.pairs import Pair, PairFormat
from worker.pooling.outputs import relevance
from worker.pooling.work import Pooling
from worker.serving.model import Emit, Prepared, not_supported
from worker.serving.pooled import QUICK_CHARS, QUICK_INPUTS, PooledModel, cut_to, enough_of
from worker.serving.tokenize import tokens_of_text

MAX_TOKENS = 2**22
"""In all pairs of a job. Each repeats the query, so the size of the body does not bound them."""


@dataclass(frozen=True)
class RerankModel(PooledModel):
    pairs: PairFormat

    tasks = frozenset({"rerank"})

    def is_quick(self, job: Job) -> bool:
        task = job.task
        if not isinstance(task, Rerank) or len(task.documents) > QUICK_INPUTS:
            return False
        return sum(len(task.query) + len(document) for document in task.documents) <= QUICK_CHARS

    def tokenize(self, task: Tokenize, created: int) -> list[int]:
        """A text is only ever part of a pair, so it gets no tokens around it."""
        if not isinstance(task.source, str):
            raise not_supported(self)
        return tokens_of_text(task.source, task, self.vocabulary)

    def prepare(self, job: Job, history: list[Event], emit: Emit) -> Prepared:
        task = job.task
        if not isinstance(task, Rerank):
            raise not_supported(self)
        pair_of = self._for_query(task)
        inputs, total = [], 0
        for index, document in enumerate(task.documents):
            checkpoint()
            inputs.append(self._tokens(task, pair_of, document, f"documents[{index}]"))
            if (total := total + len(inputs[-1])) > MAX_TOKENS:
                message = f"documents: with the query in each, they have over {MAX_TOKENS} tokens in all."
                raise RelayError(400, message, param="documents")
        return self._resumed(Pooling(inputs, relevance, emit), history)

    def _for_query(self, task: Rerank) -> Callable[[str], Pair]:
        """The query is never cut, and must leave a document at least one token."""
        try:
            pair_of = self.pairs.for_query(task.query)
            length = sum(map(len, pair_of("")))
        except RelayError:
            length = self.context
        self._room_beside(length, task.truncation or Truncation())
        return pair_of

    def _room_beside(self, length: int, cut: Truncation) -> int:
        """What the rest of a pair leaves its document. Under a template that differs with the document."""
        if length >= self.context:
            raise context_exceeded(self.context, "the query leaves no room for a document", "query")
        if length >= self._room(cut):
            param = "truncate_prompt_tokens"
            raise RelayError(
                400, f"{param}: leaves no room beside the query, which takes {length}.", param=param
            )
        return self._room(cut) - length

    def _tokens(self, task: Rerank, pair_of: Callable[[str], Pair], text: str, param: str) -> list[int]:
        if cut := task.truncation:
            before, document, after = enough_of(text, pair_of, cut)
            room = self._room_beside(len(before) + len(after), cut)
            return before + cut_to(min(room, task.document_tokens or room), document, cut) + after
        try:
            before, document, after = pair_of(text)
        except RelayError:
            raise self._too_long(param, "too many to count") from None
        tokens = before + document + after
        if len(tokens) > self.context:
            raise self._too_long(param, str(len(tokens)))
        return tokens

    def _too_long(self, param: str, length: str) -> RelayError:
        excess = f"{param} has {length} with the query. Split it, or send truncate: true"
        return context_exceeded(self.context, excess, param)
