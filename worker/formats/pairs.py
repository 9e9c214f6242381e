"""How a reranker reads a query and a document as one input."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from shared.errors import StartupError
from worker.formats.vocabulary import Vocabulary

_QUERY, _DOCUMENT = "{query}", "{document}"


class Pair(NamedTuple):
    """Its tokens, in three parts, of which only the document may be cut."""

    before: list[int]
    document: list[int]
    after: list[int]


class PairFormat(Protocol):
    def for_query(self, query: str) -> Callable[[str], Pair]:
        """Returns what makes the pair of each document. A special token in either text stays text."""


@dataclass(frozen=True)
class Separated:
    """A cross-encoder's format, such as [CLS] query [SEP] document [SEP]."""

    vocabulary: Vocabulary
    head: list[int]
    middle: list[int]
    tail: list[int]

    def for_query(self, query: str) -> Callable[[str], Pair]:
        before = self.head + self.vocabulary.tokenize(query) + self.middle
        return lambda document: Pair(before, self.vocabulary.tokenize(document), self.tail)


@dataclass(frozen=True)
class Templated:
    """A prompt from the model's file, with {query} and {document} in it."""

    vocabulary: Vocabulary
    template: str

    def __post_init__(self) -> None:
        if _QUERY not in self.template or self.template.count(_DOCUMENT) != 1:
            raise StartupError(f"The model's rerank template must have {_QUERY}, and {_DOCUMENT} once.")

    def for_query(self, query: str) -> Callable[[str], Pair]:
        encode, escape = self.vocabulary.encode, self.vocabulary.escape
        opening, closing = (part.replace(_QUERY, escape(query)) for part in self.template.split(_DOCUMENT))
        before, after = encode(opening), encode(closing, continues=True)

        def pair(document: str) -> Pair:
            # Tokenized whole, as a token may span a seam. Such a token counts as the document's.
            tokens = encode(opening + escape(document) + closing)
            start = _common_length(tokens, before)
            end = len(tokens) - _common_length(tokens[start:][::-1], after[::-1])
            return Pair(tokens[:start], tokens[start:end], tokens[end:])

        return pair


def _common_length(first: list[int], second: list[int]) -> int:
    differences = (index for index, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(differences, min(len(first), len(second)))
