"""Holds a custom tool's input to its grammar, however the call's syntax frames and escapes it.

The call's own grammar sees a plain string. The tool's runs beside it, on the text that the string stands
for. Rewriting the tool's grammar would not do: a greedy lexer cannot tell `\\n` from `\\t` in time.
"""

import json
import re
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from llguidance import LLMatcher
from numpy.typing import NDArray

from shared.errors import RelayError
from worker.formats.families import Calls, Elements, Keywords, Quotes, Tags
from worker.formats.output.scanners import before_delimiter
from worker.formats.output.token_table import Mask, TokenTable, mask_of

_ESCAPES = {json.dumps(chr(code))[1:-1].encode(): bytes([code]) for code in [*range(32), *b'"\\']}
_ESCAPES |= {b"\\/": b"/", b"\\'": b"'", b"\\u007f": b"\x7f"}
_ESCAPE = re.compile(b"|".join(map(re.escape, _ESCAPES)))
_TEXT = {quote: re.compile(rb"(?:[^%b\\]++|%b)*+" % (quote, _ESCAPE.pattern)) for quote in (b'"', b"'")}


def _after_key(text: str) -> re.Pattern[bytes]:
    return re.compile(re.escape(f"input{text}".encode()))


@dataclass(frozen=True)
class Frame:
    """What surrounds the input in a call."""

    opening: re.Pattern[bytes]
    closer: bytes
    escaped: bool = False

    @classmethod
    def all_of(cls, calls: Calls) -> list["Frame"]:
        match calls.arguments:
            case Tags(json_strings=True) as tags:
                return [cls(_after_key(tags.key_close + '"'), b'"', escaped=True)]
            case Tags() as tags:
                tags = tags.always_wrapped()
                return [cls(_after_key(tags.key_close), tags.value_close.encode())]
            case Elements() as elements:
                return [cls(_after_key(">"), elements.close.encode())]
            case Quotes(quote):
                return [cls(_after_key(f":{quote}"), quote.encode())]
            case Keywords():
                return [cls(_after_key(f"={quote}"), quote.encode(), escaped=True) for quote in "'\""]
        return [cls(re.compile(rb'input"\s*:\s*"'), b'"', escaped=True)]

    def read(self, data: bytes) -> tuple[bytes, bytes | None]:
        """The text in `data`, and the start of an escape or closer after it. None once it has closed."""
        if not self.escaped:
            text, after = before_delimiter(data, self.closer)
            return text, data[len(text) :] if after is None else None
        body = _TEXT[self.closer].match(data)
        size = body.end() if body else 0
        text = _ESCAPE.sub(lambda escape: _ESCAPES[escape[0]], data[:size])
        return text, None if data[size : size + 1] == self.closer else data[size:]


class CustomInput:
    """One call's input. It is fed every token from the one that completes the call's head."""

    def __init__(self, matcher: LLMatcher, calls: Calls, token_table: TokenTable) -> None:
        self.done = False
        self._matcher = matcher.deep_copy()
        self._frames = Frame.all_of(calls)
        self._token_table = token_table
        self._frame: Frame | None = None
        """The frame in which the input has begun."""
        self._held = b""

    def feed(self, piece: bytes) -> None:
        self._frame, data = self._inside(piece)
        if not self._frame:
            self._held += piece
            return
        text, held = self._frame.read(data)
        consumed = self._matcher.consume_tokens(self._token_table.spell_out(text)) if text else True
        if not consumed or (held is None and not self._matcher.is_accepting()):
            raise RelayError(500, "The model's input to a tool left the tool's grammar.")
        self._held, self.done = held or b"", held is None

    def narrow(self, mask: Mask) -> Mask:
        """Most tokens are text and nothing else, and one mask decides them. The rest are tried in turn."""
        pieces, held = self._token_table.pieces, self._held
        if not self._frame:
            allowed, doubtful = np.zeros_like(mask), mask
        else:
            allowed, kinds = self._text_mask(self._frame), _kinds(self._token_table, self._frame, held)
            may_begin = allowed[kinds.first_byte] | kinds.begins_otherwise
            doubtful = may_begin & (kinds.not_text | (kinds.may_be_closing & ~allowed))
            allowed &= ~kinds.not_text
        tokens = np.flatnonzero(mask & doubtful).tolist()
        allowed[tokens] = [self._fits(pieces[token]) for token in tokens]
        return allowed & mask

    def _inside(self, piece: bytes) -> tuple[Frame | None, bytes]:
        """The frame, if the input has begun once `piece` is added, and the input's undecided bytes."""
        data = self._held + piece
        if self._frame:
            return self._frame, data
        for frame in self._frames:
            if opening := frame.opening.search(data):
                return frame, data[opening.end() :]
        return None, b""

    def _text_mask(self, frame: Frame) -> Mask:
        matcher, size = self._matcher, len(self._token_table.pieces)
        if self._held:
            if frame.escaped or not self._allows(self._held):
                return np.zeros(size, dtype=np.bool_)
            matcher = matcher.deep_copy()
            matcher.consume_tokens(self._token_table.spell_out(self._held))
        return mask_of([matcher], size)

    def _fits(self, piece: bytes) -> bool:
        frame, data = self._inside(piece)
        if not frame:
            return True
        text, held = frame.read(data)
        if held and frame.escaped:
            return any(
                self._allows(text + char) for escape, char in _ESCAPES.items() if escape.startswith(held)
            )
        if held is not None and self._allows(text + held):
            return True
        if held is None:
            return self._allows(text, then_ends=True)
        # The closer may begin at any place from which the bytes so far spell its start.
        starts = [start for start in range(len(held)) if frame.closer.startswith(held[start:])]
        return any(self._allows(text + held[:start], then_ends=True) for start in starts)

    def _allows(self, text: bytes, *, then_ends: bool = False) -> bool:
        if not text or self._matcher.is_stopped():
            return not text and (not then_ends or self._matcher.is_accepting())
        tokens = self._token_table.spell_out(text) + [self._token_table.end_token] * then_ends
        return self._matcher.validate_tokens(tokens) == len(text) + then_ends


@dataclass(frozen=True)
class _Kinds:
    """What each token can be after some held bytes, which spares most of them a trial."""

    not_text: Mask
    """The token holds an escape or the closer, so the mask of text says nothing about it."""
    may_be_closing: Mask
    """The token is text, or else ends with the start of the closer."""
    begins_otherwise: Mask
    """The token's first byte need not be text."""
    first_byte: NDArray[np.intp]
    """The token of its first byte."""


@lru_cache(maxsize=64)
def _kinds(token_table: TokenTable, frame: Frame, held: bytes) -> _Kinds:
    pieces, closer = token_table.pieces, frame.closer
    not_text, may_be_closing = np.zeros((2, len(pieces)), dtype=np.bool_)
    first_byte = _first_bytes(token_table)
    starts = closer[:1] + (b"\\" if frame.escaped else closer[1 : len(held) + 1])
    begins_otherwise = np.isin(first_byte, token_table.spell_out(starts))
    if frame.escaped:
        # Trying each word that could end an escape would take too long, so its letter comes alone.
        not_text[:] = [closer in p or b"\\" in p or (bool(held) and len(p) == 1) for p in pieces]
        return _Kinds(not_text, may_be_closing, begins_otherwise | bool(held), first_byte)
    for token in np.flatnonzero(begins_otherwise | [closer[0] in piece for piece in pieces]).tolist():
        rest = frame.read(held + pieces[token])[1]
        not_text[token], may_be_closing[token] = rest is None, bool(rest)
    return _Kinds(not_text, may_be_closing, begins_otherwise, first_byte)


@lru_cache(maxsize=4)
def _first_bytes(token_table: TokenTable) -> NDArray[np.intp]:
    byte_tokens = token_table.byte_tokens
    firsts = [
        byte_tokens.get(piece[0], token) if piece else token for token, piece in enumerate(token_table.pieces)
    ]
    return np.array(firsts, dtype=np.intp)
