"""Prompts with no template around them, and answers that are plain text."""

from functools import lru_cache

import numpy as np

from shared.errors import RelayError
from shared.protocol.events import Delta, Logprob
from shared.protocol.job import Sampling
from worker.formats.output.detokenizer import Detokenizer
from worker.formats.output.token_table import Mask
from worker.formats.vocabulary import Vocabulary


def raw_prompt(prompt: str | list[int], suffix: str | None, vocabulary: Vocabulary) -> list[int]:
    """Token ids are taken as they are. A text gets a BOS if the model uses one."""
    if isinstance(prompt, list):
        check_tokens(prompt, vocabulary, "prompt")
    if suffix is not None:
        return _infill(prompt, suffix, vocabulary)
    if isinstance(prompt, list):
        return prompt
    if tokens := vocabulary.with_one_bos(vocabulary.encode(prompt)):
        return tokens
    # Decoding needs one token to start from. In training, documents began after a BOS or an EOS.
    start = vocabulary.eos if vocabulary.bos is None else vocabulary.bos
    if start is None:
        raise RelayError(400, "This model cannot go on from an empty prompt.", param="prompt")
    return [start]


def check_tokens(tokens: list[int], vocabulary: Vocabulary, param: str) -> None:
    if unknown := [token for token in tokens if not 0 <= token < vocabulary.size]:
        message = f"{param} names token {unknown[0]}, but the model has {vocabulary.size} tokens."
        raise RelayError(400, message, param=param)


def _infill(prefix: str | list[int], suffix: str, vocabulary: Vocabulary) -> list[int]:
    """Fill in the middle. Special tokens spelled out in the prefix or the suffix stay text."""
    if vocabulary.infill is None:
        message = "suffix: this model has no tokens for filling in the middle."
        raise RelayError(400, message, param="suffix", code="unsupported_parameter")
    before_prefix, before_suffix, before_middle = vocabulary.infill
    head = vocabulary.tokenize(prefix) if isinstance(prefix, str) else prefix
    tail = vocabulary.encode(vocabulary.escape(suffix), continues=True)
    return vocabulary.with_one_bos([before_prefix, *head, before_suffix, *tail, before_middle])


@lru_cache(maxsize=8)
def _mask(vocabulary: Vocabulary, *, may_end: bool) -> Mask:
    mask = np.ones(vocabulary.size, dtype=np.bool_)
    mask[list(vocabulary.end_tokens)] = may_end
    mask[list(vocabulary.suppressed)] = False
    return mask


class RawReader:
    """Special tokens other than end tokens are spelled out, so that a stop string can name them."""

    reasoning_tokens = 0

    def __init__(self, vocabulary: Vocabulary, sampling: Sampling) -> None:
        self._vocabulary = vocabulary
        self._text = Detokenizer(sampling)

    def allowed(self) -> Mask | None:
        may_end = self._text.may_end()
        return (
            None if may_end and not self._vocabulary.suppressed else _mask(self._vocabulary, may_end=may_end)
        )

    def forced(self) -> list[int]:
        return []

    def lookahead(self) -> None:
        return None

    def accept(self, token: int, logprob: Logprob | None, delta: Delta) -> None:
        if token in self._vocabulary.end_tokens:
            self._text.finish("stop", delta)
            return
        self._text.count_token()
        self._text.add(self._vocabulary.pieces[token], 0)
        self._text.release(delta, settled=True)

    def cut(self, delta: Delta) -> None:
        self._text.finish("length", delta)
