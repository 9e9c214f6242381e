"""Splits a JSONL file into its lines, however it was saved, and from any line on."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from shared.errors import RelayError

MAX_LINE_BYTES = 16 * 1024 * 1024

# Files that were joined keep their byte order marks, and `copy a+b` ends one with Ctrl-Z.
_PADDING = " \t\ufeff\x1a\x00\u00a0"


def encoding_of(head: bytes) -> str:
    """JSON begins with an ASCII character, so the first bytes tell even without a byte order mark."""
    for encoding in ("utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be"):
        first = head.decode(encoding, "replace")[:1]
        if first == "\ufeff" or (first and first.isascii()):
            return encoding
    return "utf-8"


@dataclass(frozen=True)
class Place:
    """Between two lines of a file."""

    encoding: str = ""
    """Not known before the first byte."""
    offset: int = 0
    lines: int = 0
    """How many lines come before this place, blank ones included."""


@dataclass(frozen=True)
class Line:
    data: bytes
    after: Place

    @property
    def number(self) -> int:
        return self.after.lines

    def utf8(self) -> bytes:
        """Empty for a blank line."""
        encoding = self.after.encoding
        try:
            return self.data.decode(encoding).strip(_PADDING).encode()
        except UnicodeDecodeError as error:
            message = (
                f"The line is not valid {encoding.upper()} at its byte {error.start + 1} "
                f"(0x{self.data[error.start]:02x}). Save the file as JSONL in UTF-8."
            )
            raise RelayError(400, message, code="invalid_encoding") from None


class Splitter:
    """Takes the file's bytes from `place` on. Lines end in LF, CRLF or CR, and in nothing else."""

    def __init__(self, place: Place) -> None:
        self.place = place
        self._buffer = bytearray()
        self._searched = 0

    def split(self, data: bytes) -> Iterator[Line]:
        """No data means the end of the file."""
        self._buffer += data
        if not self.place.encoding:
            if data and len(self._buffer) < 4:
                return
            self.place = replace(self.place, encoding=encoding_of(bytes(self._buffer[:4])))
        cr, lf = (character.encode(self.place.encoding) for character in "\r\n")
        ending = re.compile(b"%b%b|%b|%b" % (cr, lf, cr, lf))
        width = len(lf)
        while match := ending.search(self._buffer, self._searched):
            start, end = match.span()
            if start % width:  # The halves of two other characters.
                self._searched = start + 1
            elif data and match[0] == cr and len(self._buffer) < end + width:  # An LF may follow.
                break
            else:
                yield self._take(start, end)
        self._searched = max(len(self._buffer) - 2 * width, 0)
        if len(self._buffer) > MAX_LINE_BYTES or (self._buffer and not data):
            yield self._take(len(self._buffer), len(self._buffer))

    def _take(self, length: int, with_ending: int) -> Line:
        if length > MAX_LINE_BYTES:
            raise RelayError(
                400, f"The line is longer than {MAX_LINE_BYTES >> 20} MiB.", code="line_too_long"
            )
        data = bytes(self._buffer[:length])
        self._searched = 0
        del self._buffer[:with_ending]
        self.place = Place(self.place.encoding, self.place.offset + with_ending, self.place.lines + 1)
        return Line(data, self.place)
