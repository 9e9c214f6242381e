"""From a job's events to its documents in the order of their relevance."""

from dataclasses import dataclass
from typing import Any

from api.dialects.common.render.fold import usage_of
from api.http.json import Json
from shared.protocol.events import Event, Relevance


@dataclass(frozen=True)
class RerankRenderer:
    id: str
    model: str
    documents: list[Any]
    top_n: int | None
    returns_documents: bool

    def body(self, events: list[Event]) -> Json:
        """Cohere's clients read the tokens in `meta`, and Jina's in `usage`."""
        tokens, scores = usage_of(events).prompt_tokens, self._scores_in(events)
        order = sorted(range(len(scores)), key=lambda index: -scores[index])
        return {
            "id": f"rerank-{self.id}",
            "object": "list",
            "model": self.model,
            "results": [self._result(index, scores[index]) for index in order[: self.top_n]],
            "usage": {"prompt_tokens": tokens, "total_tokens": tokens},
            "meta": {"tokens": {"input_tokens": tokens}},
        }

    def _scores_in(self, events: list[Event]) -> list[float]:
        scores: list[float] = []
        for event in events:
            if isinstance(event, Relevance):
                if event.first != len(scores):
                    raise ValueError("the scores are out of order")
                scores += event.scores
        if len(scores) != len(self.documents):
            raise ValueError("the scores are not one for each document")
        return scores

    def _result(self, index: int, score: float) -> Json:
        result: Json = {"index": index, "relevance_score": score}
        if self.returns_documents:
            document = self.documents[index]
            result["document"] = {"text": document} if isinstance(document, str) else document
        return result
