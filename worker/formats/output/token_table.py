"""A vocabulary as one family uses it: its end tokens, its delimiters, and llguidance's view of them."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from llguidance import LLMatcher, LLTokenizer, TokenizerWrapper
from numpy.typing import NDArray

from shared.errors import RelayError, StartupError
from shared.schemas.compiler import is_over_limit
from worker.formats.families import Family
from worker.formats.reply_format import delimiters_of
from worker.formats.vocabulary import ESCAPE, Vocabulary

Mask = NDArray[np.bool_]

_MAX_CACHED_BYTES = 256


@dataclass
class _TokenizerAdapter:
    """What llguidance asks of a tokenizer."""

    tokens: list[bytes]
    special_token_ids: list[int]
    eos_token_id: int
    encode: Callable[[bytes], list[int]]
    bos_token_id: None = None

    def __call__(self, data: bytes) -> list[int]:
        return self.encode(data)


class TokenTable:
    def __init__(self, vocabulary: Vocabulary, family: Family) -> None:
        self.vocabulary = vocabulary
        self.pieces = pieces = vocabulary.pieces
        self._delimiters = delimiters_of(family)
        known = {text: t for text, t in vocabulary.special_tokens.items() if t not in vocabulary.suppressed}
        self.delimiter_tokens = frozenset(
            known[delimiter] for delimiter in self._delimiters if delimiter in known
        )
        """The family's delimiters that are single tokens."""
        ends = vocabulary.end_tokens | {known[end] for end in family.ends if end in known}
        self.end_tokens = ends - self.delimiter_tokens - vocabulary.suppressed
        if not self.end_tokens:
            raise StartupError("The model's vocabulary has no token that ends a reply.")
        self.end_token = vocabulary.eos if vocabulary.eos in self.end_tokens else min(self.end_tokens)
        empty = {token for token, piece in enumerate(pieces) if not piece}
        foreign = (vocabulary.special_ids - self.delimiter_tokens) | empty | vocabulary.suppressed
        self._text = np.ones(vocabulary.size, dtype=np.bool_)
        self._text[list(foreign)] = False
        self.byte_tokens = {
            piece[0]: token for token, piece in enumerate(pieces) if len(piece) == 1 and self._text[token]
        }
        self.text_mask = lru_cache(maxsize=128)(self._text_mask)
        # A bare call has no delimiter. Its head ends with its own last character, or before the arguments.
        head_ends = [family.calls.head.rstrip(" ").encode()[-1:], b"(", b"{"] if family.calls.bare else []
        self.ending_delimiters = self._tokens_with(
            [*head_ends, *(delimiter.encode()[-1:] for delimiter in self._delimiters)]
        )
        """The tokens that could complete a delimiter or a head which has begun."""
        self.holding_delimiters = self._tokens_with([delimiter.encode() for delimiter in self._delimiters])
        """The tokens that contain a whole delimiter."""
        self.blank_tokens = [token for token, piece in enumerate(pieces) if piece.isspace()]
        tokens = [piece or b"<unused>" for piece in pieces]
        self._encode_short = lru_cache(maxsize=4096)(self._encode)
        wrapped = _TokenizerAdapter(tokens, sorted(foreign), self.end_token, self._encode_forced)
        self.tokenizer = LLTokenizer(TokenizerWrapper(wrapped), eos_token=sorted(self.end_tokens))

    def _encode_forced(self, data: bytes) -> list[int]:
        return self._encode_short(data) if len(data) <= _MAX_CACHED_BYTES else self._encode(data)

    def _encode(self, data: bytes) -> list[int]:
        """Tokenize forced bytes. The family's delimiters become special tokens, and no other text does."""
        text = self.vocabulary.escape(data.decode(errors="ignore"))
        for delimiter in self._delimiters:
            text = text.replace(self.vocabulary.escape(delimiter).lstrip(ESCAPE), delimiter)
        tokens = self.vocabulary.encode(text, continues=True)
        is_exact = b"".join(self.pieces[token] for token in tokens) == data
        if is_exact and self.vocabulary.suppressed.isdisjoint(tokens):
            return tokens
        return self.spell_out(data)  # The tokenizer normalises, or strips the space beside a delimiter.

    def spell_out(self, data: bytes) -> list[int]:
        return [self.byte_tokens[byte] for byte in data if byte in self.byte_tokens]

    def _tokens_with(self, parts: list[bytes]) -> list[int]:
        search = re.compile(b"|".join(map(re.escape, parts))).search
        return [token for token, piece in enumerate(self.pieces) if search(piece) and self._text[token]]

    def _text_mask(self, banned: tuple[int, ...], may_end: bool) -> Mask:
        mask = self._text.copy()
        mask[list(banned)] = False
        mask[list(self.end_tokens)] = may_end
        mask.flags.writeable = False
        return mask


def mask_of(matchers: Iterable[LLMatcher], size: int) -> Mask:
    """The tokens that any of the matchers allows."""
    bits = None
    for matcher in matchers:
        own = np.frombuffer(matcher.compute_bitmask(), dtype=np.uint8)
        check_matcher(matcher)
        bits = own if bits is None else bits | own
    return np.unpackbits(np.asarray(bits), count=size, bitorder="little").view(np.bool_)


def check_matcher(matcher: LLMatcher) -> None:
    """A matcher that has failed raises nothing, and looks as if it had finished."""
    if matcher.is_error():
        if is_over_limit(matcher.get_error()):
            message = "The request's schema or grammar is over the limit on work for one token. Simplify it."
            raise RelayError(400, message, code="request_too_complex")
        raise RelayError(500, f"The grammar could not be followed ({matcher.stop_reason()}).")
