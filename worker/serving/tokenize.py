"""Text to tokens and back. Only the vocabulary is needed, so these jobs take no slot and no engine."""

from dataclasses import dataclass

from shared.errors import RelayError
from shared.protocol.events import Event, TokenizerInfo, Tokens, Usage
from shared.protocol.job import MAX_LISTED_TOKENS, Detokenize, Priority, Tokenize
from worker.formats.raw import check_tokens
from worker.formats.vocabulary import Vocabulary
from worker.serving.model import Prepared, ServedModel
from worker.serving.resume import fingerprint_of, written_under

_PICTURE = -1
"""How each token of a picture is listed, as llama.cpp does."""


@dataclass
class Tokenization:
    """Work that is finished as soon as it is prepared."""

    count: int
    opening: list[Event]
    priority: Priority = Priority.INTERACTIVE
    finished: bool = True
    slots: int = 0

    def usage(self) -> Usage:
        return Usage(prompt_tokens=self.count, completion_tokens=0)

    def close(self) -> None:
        pass


def prepare_tokens(
    model: ServedModel, task: Tokenize | Detokenize, created: int, history: list[Event]
) -> Prepared:
    if isinstance(task, Tokenize):
        tokens, reports = model.tokenize(task, created), task.reports
    else:
        check_tokens(task.tokens, model.vocabulary, "tokens")
        tokens, reports = task.tokens, "pieces"
    fingerprint = fingerprint_of(model.digest, [tokens])
    is_listed = any(isinstance(event, Tokens) for event in written_under(fingerprint, history))
    opening: list[Event] = []
    if reports == "tokenizer":
        opening.append(_tokenizer_info(model))
    elif reports != "count" and not is_listed:
        opening.append(listing_of(0, tokens, model.vocabulary, spelled=reports == "pieces"))
    return Prepared(Tokenization(len(tokens), opening), fingerprint)


def _tokenizer_info(model: ServedModel) -> TokenizerInfo:
    vocabulary = model.vocabulary
    bos, eos = vocabulary.spell(vocabulary.bos) or None, vocabulary.spell(vocabulary.eos) or None
    return TokenizerInfo(vocabulary.adds_bos, vocabulary.size, bos, eos, model.chat_template)


def tokens_of_text(text: str, task: Tokenize, vocabulary: Vocabulary) -> list[int]:
    return vocabulary.encode(text) if task.reads_markers else vocabulary.tokenize(text)


def listing_of(index: int, tokens: list[int], vocabulary: Vocabulary, *, spelled: bool = True) -> Tokens:
    if len(tokens) > MAX_LISTED_TOKENS:
        message = f"The prompt has {len(tokens)} tokens, and at most {MAX_LISTED_TOKENS} can be listed."
        raise RelayError(400, message, param="prompt")
    ids = [max(token, _PICTURE) for token in tokens]
    pieces = [[] if token == _PICTURE else list(vocabulary.pieces[token]) for token in ids] if spelled else []
    return Tokens(index, ids, pieces)
