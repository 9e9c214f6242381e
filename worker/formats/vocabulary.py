"""A model's tokens, and tokenizing in which only trusted text can yield a marker.

Untrusted text is *guarded*: it gets a GUARD wherever a marker could form. It can then be joined with
trusted text in any way, by a template for one. `encode` takes the guards out again.
"""

import re
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate, chain, groupby, pairwise

from shared.errors import RelayError
from shared.protocol.job import MAX_LISTED_TOKENS

GUARD = "\udfff"
"""A lone surrogate, which valid text cannot hold."""

# Merges with nothing, so the tokens after it are those of text in the middle of a line.
_ANCHOR = "\x02"
_BRACKETS = (("<", ">"), ("</", ">"), ("<|", "|>"), ("[", "]"))
_CHUNK = 8192
_LONGEST_MARKER = 256
_AFTER_WORD = re.compile(r'(?<=[^\W_])[ \n,"。，]')
_MOST_CHARS_PER_TOKEN = 8


class Vocabulary:
    def __init__(
        self,
        pieces: Sequence[bytes],
        markers: Iterable[int],
        end_tokens: Iterable[int],
        encode: Callable[[str], list[int]],
        *,
        bos: int | None = None,
        eos: int | None = None,
        adds_bos: bool = False,
        infill: tuple[int, int, int] | None = None,
        context: int = 0,
    ) -> None:
        """`encode` is the model's tokenizer: it reads every marker as its token, and adds no BOS."""
        self.pieces = pieces
        self.size = len(pieces)
        self.end_tokens = frozenset(end_tokens)
        self.marker_tokens = frozenset(markers) | self.end_tokens
        self.markers = {self.spell(token): token for token in self.marker_tokens if pieces[token]}
        self.bos = bos
        self.eos = eos
        self.adds_bos = adds_bos
        self.infill = infill
        """The markers before the prefix, the suffix and the middle, if the model fills in gaps."""
        self._encode = encode
        self._most_tokens = max(context, MAX_LISTED_TOKENS) + _CHUNK
        self._marker = re.compile(f"(?=({_any_of(self.markers)}))")
        unusual = [marker for marker in self.markers if marker[0] not in "<["]
        self._marker_start = re.compile(rf"[<\[]|(?={_any_of(unusual)}).")
        anchor = encode(_ANCHOR)
        adds_space = b"".join(pieces[token] for token in anchor).startswith(b" ")
        self._anchor_length = len(anchor) if adds_space else 0

    def spell(self, token: int | None) -> str:
        return "" if token is None else self.pieces[token].decode(errors="replace")

    def tokenize(self, text: str) -> list[int]:
        """Plain text, in which markers stay text."""
        return self.encode(self.guard(text))

    def with_one_bos(self, tokens: list[int]) -> list[int]:
        if self.adds_bos and self.bos is not None and tokens[:1] != [self.bos]:
            return [self.bos, *tokens]
        return tokens

    def guard(self, text: str) -> str:
        # Some templates put a key or a name between brackets of their own.
        head = text[:64]
        fits = head and any(self._marker.match(left + head + right) for left, right in _BRACKETS)
        return (GUARD if fits else "") + self._marker_start.sub(rf"\g<0>{GUARD}", text)

    def encode(self, text: str, *, continues: bool = False, param: str = "prompt") -> list[int]:
        """Text whose unguarded markers are meant. If it `continues` other text, it gains no space."""
        tokens: list[int] = []
        if len(text) > _MOST_CHARS_PER_TOKEN * self._most_tokens:
            raise self._far_too_long(param)
        for chunk in chain.from_iterable(map(self._cut_short, self._cut_guarded_markers(text))):
            if len(tokens) > self._most_tokens:
                raise self._far_too_long(param)
            if continues and self._anchor_length:
                tokens += self._encode(_ANCHOR + chunk)[self._anchor_length :]
            else:
                tokens += self._encode(chunk)
            continues = True
        return tokens

    def _far_too_long(self, param: str) -> RelayError:
        message = f"The prompt is far too long: no more than {self._most_tokens} tokens are read."
        return RelayError(400, message, param=param, code="context_length_exceeded")

    def _cut_short(self, text: str) -> Iterator[str]:
        """llama.cpp overflows its stack on a very long word, and takes quadratic time over many markers.

        Cuts fall after a word, where tokenizers break anyway. Only text with no words is cut elsewhere.
        """
        start = 0
        while len(text) - start > _CHUNK:
            after_word = _AFTER_WORD.search(text, start + _CHUNK // 2, start + _CHUNK)
            end = after_word.start() if after_word else start + _CHUNK
            nearby = self._marker.finditer(text, end - _LONGEST_MARKER, end + _LONGEST_MARKER)
            end = next((marker.start() for marker in nearby if marker.start() < end < marker.end(1)), end)
            yield text[start:end]
            start = end
        yield text[start:]

    def _cut_guarded_markers(self, text: str) -> list[str]:
        """Every other guard just goes, so it does not change the tokens of text without such a marker."""
        parts = text.split(GUARD)
        if len(parts) == 1:
            return parts
        plain = "".join(parts)
        guards = list(accumulate(map(len, parts)))
        cuts = {0, len(plain)}
        for marker in self._marker.finditer(plain):
            guard = guards[bisect_right(guards, marker.start())]
            if guard < marker.end(1):
                cuts.add(guard)
        return [plain[start:end] for start, end in pairwise(sorted(cuts))]


def _any_of(words: Iterable[str]) -> str:
    """A pattern shaped as a trie: Gemma has thousands of markers, too many to try in turn."""
    branches = [
        re.escape(first) + _any_of(word[1:] for word in group) if first else ""
        for first, group in groupby(sorted(words, reverse=True), key=lambda word: word[:1])
    ]
    if len(branches) == 1:
        return branches[0]
    return f"(?:{'|'.join(branches)})" if branches else "(?!)"
