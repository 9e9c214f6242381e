"""A model's tokens, and tokenizing in which only trusted text can yield a special token.

Untrusted text is *escaped*: it gets an ESCAPE wherever a special token could form. A template can then
join it with trusted text in any way. `encode` takes the escapes out again.
"""

import re
import sys
from array import array
from bisect import bisect_right
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import partial
from itertools import accumulate, chain, groupby, pairwise

from shared.errors import RelayError
from shared.limits.sized_cache import SizedCache
from shared.protocol.job import MAX_LISTED_TOKENS

ESCAPE = "\udfff"
"""A lone surrogate, which valid text cannot hold."""

# Put before a chunk to absorb SentencePiece's leading space. It merges with no other character.
_ANCHOR = "\x02"
_BRACKETS = (("<", ">"), ("</", ">"), ("<|", "|>"), ("[", "]"))
_CHUNK = 8192
_LONGEST_SPECIAL = 256
_AFTER_WORD = re.compile(r'(?<=[^\W_])[ \n,"。，]')
_MOST_CHARS_PER_TOKEN = 8
_KNOWN_BYTES = 64 * 2**20
_SHORTEST_KNOWN = 256


class Vocabulary:
    def __init__(
        self,
        pieces: Sequence[bytes],
        special_ids: Iterable[int],
        end_tokens: Iterable[int],
        encode: Callable[[str], list[int]],
        *,
        bos: int | None = None,
        eos: int | None = None,
        adds_bos: bool = False,
        infill: tuple[int, int, int] | None = None,
        context: int = 0,
        suppressed: Iterable[int] = (),
    ) -> None:
        """`encode` is the model's tokenizer: it parses special tokens, and adds no BOS."""
        self.pieces = pieces
        self.size = len(pieces)
        self.end_tokens = frozenset(end_tokens)
        self._parsed_ids = frozenset(special_ids)
        self.special_ids = self._parsed_ids | self.end_tokens
        self.special_tokens = {self.spell(token): token for token in self.special_ids if pieces[token]}
        self.bos = bos
        self.eos = eos
        self.adds_bos = adds_bos
        self.infill = infill
        """The special tokens before the prefix, the suffix and the middle, if the model fills in gaps."""
        self.suppressed = frozenset(suppressed)
        """The tokens that the model's file says it must never write."""
        self._encode = encode
        self._known: SizedCache[Sequence[int]] = SizedCache(_KNOWN_BYTES)
        self._most_tokens = max(context, MAX_LISTED_TOKENS) + _CHUNK
        self._special = _first_char_of(self.special_tokens)
        unusual = [text for text in self.special_tokens if text[0] not in "<[\n"]
        self._special_start = _first_char_of(["<", "[", *unusual])
        anchor = encode(_ANCHOR)
        adds_space = b"".join(pieces[token] for token in anchor).startswith(b" ")
        self._anchor_length = len(anchor) if adds_space else 0

    def spell(self, token: int | None) -> str:
        return "" if token is None else self.pieces[token].decode(errors="replace")

    def tokenize(self, text: str) -> list[int]:
        """Plain text, in which special tokens stay text."""
        return self.encode(self.escape(text))

    def with_one_bos(self, tokens: list[int]) -> list[int]:
        if self.adds_bos and self.bos is not None and tokens[:1] != [self.bos]:
            return [self.bos, *tokens]
        return tokens

    def escape(self, text: str) -> str:
        # Some templates put a key or a name between brackets of their own.
        head = text[:64]
        fits = head and any(self._special.match(left + head + right) for left, right in _BRACKETS)
        return (ESCAPE if fits else "") + self._special_start.sub(rf"\g<0>{ESCAPE}", text)

    def encode(
        self, text: str, *, continues: bool = False, param: str = "prompt", kept_for: str | None = None
    ) -> list[int]:
        """Tokenize, parsing unescaped special tokens. Text that `continues` other text gains no space.

        With a tenant in `kept_for`, a conversation's earlier turns are tokenized only once. Tenants share
        nothing, as the time saved would tell what others have sent.
        """
        encode = self._encode if kept_for is None else partial(self._encode_known, kept_for)
        tokens: list[int] = []
        if len(text) > _MOST_CHARS_PER_TOKEN * self._most_tokens:
            raise self._far_too_long(param)
        for chunk in chain.from_iterable(map(self._split_long, self._split_at_escapes(text))):
            if len(tokens) > self._most_tokens:
                raise self._far_too_long(param)
            if continues and self._anchor_length:
                tokens += encode(_ANCHOR + chunk)[self._anchor_length :]
            else:
                tokens += encode(chunk)
            continues = True
        return tokens

    def _encode_known(self, tenant: str, text: str) -> list[int]:
        """The text is cut before special tokens, where llama.cpp's tokenizer starts anew anyway."""

        def encode(part: str) -> tuple[Sequence[int], int]:
            tokens = array("i", self._encode(part))
            return tokens, sys.getsizeof(part) + sys.getsizeof(tokens)

        cuts, last_end = [0], 0
        for found in self._special.finditer(text):
            is_parsed = self.special_tokens[found[1]] in self._parsed_ids  # An end token may be plain text.
            if is_parsed and found.start() >= max(cuts[-1] + _SHORTEST_KNOWN, last_end):
                cuts.append(found.start())
            last_end = max(last_end, found.end(1))
        parts = (text[start:end] for start, end in pairwise([*cuts, len(text)]))
        return list(chain(*(self._known.get((tenant, part), partial(encode, part)) for part in parts)))

    def _far_too_long(self, param: str) -> RelayError:
        message = f"The prompt is far too long: no more than {self._most_tokens} tokens are read."
        return RelayError(400, message, param=param, code="context_length_exceeded")

    def _split_long(self, text: str) -> Iterator[str]:
        """Split long text into chunks for llama.cpp.

        Its tokenizer overflows the stack on a very long word, and is quadratic in the special tokens.
        Cuts fall after a word, where tokenizers break anyway. Only text with no words is cut elsewhere.
        """
        start = 0
        while len(text) - start > _CHUNK:
            after_word = _AFTER_WORD.search(text, start + _CHUNK // 2, start + _CHUNK)
            end = after_word.start() if after_word else start + _CHUNK
            nearby = self._special.finditer(text, end - _LONGEST_SPECIAL, end + _LONGEST_SPECIAL)
            for found in nearby:
                if found.start() < end < found.end(1):
                    end = found.start()
                    break
            yield text[start:end]
            start = end
        yield text[start:]

    def _split_at_escapes(self, text: str) -> list[str]:
        """Cut at escapes inside a special token. Drop the others, so that they change no tokens."""
        parts = text.split(ESCAPE)
        if len(parts) == 1:
            return parts
        plain = "".join(parts)
        escapes = list(accumulate(map(len, parts)))
        cuts = {0, len(plain)}
        for found in self._special.finditer(plain):
            position = escapes[bisect_right(escapes, found.start())]
            if position < found.end(1):
                cuts.add(position)
        return [plain[start:end] for start, end in pairwise(sorted(cuts))]


def _first_char_of(words: Collection[str]) -> re.Pattern[str]:
    """Matches a word's first character, so that words may overlap, and has the whole word as group 1.

    It begins with a set of characters, which lets `re` skip the text between them many times as fast.
    """
    firsts = re.escape("".join({word[0] for word in words}))
    return re.compile(f"[{firsts}](?<=(?=({_any_of(words)})).)" if words else "(?!)", re.DOTALL)


def _any_of(words: Iterable[str]) -> str:
    """A pattern shaped as a trie: Gemma has thousands of special tokens, too many to try in turn."""
    branches = [
        re.escape(first) + _any_of(word[1:] for word in group) if first else ""
        for first, group in groupby(sorted(words, reverse=True), key=lambda word: word[:1])
    ]
    if len(branches) == 1:
        return branches[0]
    return f"(?:{'|'.join(branches)})"
