"""Arguments in JSON, in Gemma's dialect of it, or in Python: where they end, and how they read as JSON."""

import json
import re

_MUST_ESCAPE = re.compile(rb'["\\\x00-\x1f]')
_IN_STRING = re.compile(rb'(?:[^"\\]+|\\.)*', re.DOTALL)
_NO_STRUCTURE = re.compile(rb'[^"\'(){}\[\],:<\s]+')
_IN_PYTHON_STRING = re.compile(rb"(?:[^'\\]+|\\.)*", re.DOTALL)
_PYTHON_ESCAPE = re.compile(rb'\\.|["\x00-\x1f]', re.DOTALL)
_PYTHON_WORDS = {b"True": b"true", b"False": b"false", b"None": b"null"}
_TO_JSON = bytes.maketrans(b"()'", b'{}"')


def json_escape(raw: bytes) -> bytes:
    return _MUST_ESCAPE.sub(lambda found: json.dumps(found[0].decode())[1:-1].encode(), raw)


def before_delimiter(data: bytes, delimiter: bytes) -> tuple[bytes, bytes | None]:
    """Split `data` at `delimiter`. Without one: the bytes before any partial match, and None."""
    before, found, after = data.partition(delimiter)
    if found:
        return before, after
    for size in range(min(len(delimiter) - 1, len(data)), 0, -1):
        if data.endswith(delimiter[:size]):
            return data[:-size], None
    return data, None


class JsonScanner:
    """Reads one object. With a `quote`, keys may be bare, and strings raw between two such quotes.

    Python's literals and keyword arguments are read too. The grammar decides whether they can come.
    """

    def __init__(self, quote: str = "") -> None:
        self.done = False
        self.closer = b""
        """The bytes that end the current string. Empty outside strings."""
        self._quote = quote.encode()
        self._open: list[bytes] = []
        self._at_key = False

    def step(self, data: bytes) -> tuple[bytes, bytes]:
        """Consume a prefix of `data`. Returns its JSON, and the bytes that are left."""
        return self._string(data) if self.closer else self._structure(data)

    def _string(self, data: bytes) -> tuple[bytes, bytes]:
        if self.closer == b'"':
            body = _IN_STRING.match(data)
            size = body.end() if body else 0
            if data[size : size + 1] == b'"':
                self.closer, size = b"", size + 1
            return data[:size], data[size:]
        if self.closer == b"'":
            body = _IN_PYTHON_STRING.match(data)
            size = body.end() if body else 0
            text = _PYTHON_ESCAPE.sub(_respell, data[:size])
            if data[size : size + 1] != b"'":
                return text, data[size:]
            self.closer = b""
            return text + b'"', data[size + 1 :]
        text, after = before_delimiter(data, self.closer)
        if after is None:
            return json_escape(text), data[len(text) :]
        end = b'": ' if self.closer in (b":", b"=") else b'"'
        self.closer = b""
        return json_escape(text) + end, after

    def _structure(self, data: bytes) -> tuple[bytes, bytes]:
        first, rest = data[:1], data[1:]
        if first.isspace():
            return b"", rest
        if not self._open and (data.startswith(b"(**") or b"(**".startswith(data)):
            return b"", data.removeprefix(b"(**")
        at_key, self._at_key = self._at_key, False
        if at_key and self._open[-1] == b"(" and first != b")":
            self.closer = b"="
            return b'"', data
        if at_key and self._quote and first not in b'"}':
            self.closer = b":"
            return b'"', data
        if self._quote and data.startswith(self._quote):
            self.closer = self._quote
            return b'"', data[len(self._quote) :]
        if self._quote.startswith(data):
            return b"", data
        for python, word_in_json in _PYTHON_WORDS.items():
            if data.startswith(python):
                return word_in_json, data[len(python) :]
            if python.startswith(data):
                return b"", data
        if word := _NO_STRUCTURE.match(data):
            return word[0], data[word.end() :]
        if first in b"\"'":
            self.closer = first
        elif first in b"{[(":
            self._open.append(first)
        elif first in b"}])":
            self._open = self._open[:-1]
            self.done = not self._open
        self._at_key = first in b"{(," and self._open[-1:] in ([b"{"], [b"("])
        return first.translate(_TO_JSON) + (b" " if first in b",:" else b""), rest


def as_json(python: bytes) -> bytes:
    """A whole list or dict as JSON. Anything else gives what `json.loads` refuses."""
    scanner, text = JsonScanner(), b""
    while python and not scanner.done:
        piece, rest = scanner.step(python)
        if rest == python and not piece:
            break
        text, python = text + piece, rest
    return text + python


def _respell(found: re.Match[bytes]) -> bytes:
    return b"'" if found[0] == b"\\'" else found[0] if found[0][1:] else json_escape(found[0])
