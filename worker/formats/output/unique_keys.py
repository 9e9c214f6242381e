"""Leaves a repeated key out of the stream, where a grammar cannot: among keys that it does not list."""

import json
from dataclasses import dataclass, field


@dataclass
class _Container:
    is_object: bool
    seen: set[str] = field(default_factory=set)


class UniqueKeys:
    """A filter on one valid JSON value. It holds back each later key, with its comma, until the colon."""

    def __init__(self) -> None:
        self._open: list[_Container] = []
        self._key: bytearray | None = None
        self._dropping_at = 0
        """The depth of the object whose member is being dropped, if any."""
        self._in_string = False
        self._escaped = False

    def feed(self, data: bytes) -> bytes:
        out = bytearray()
        for byte in data:
            is_structure = not self._in_string
            if byte == ord('"') and not self._escaped:
                self._in_string = not self._in_string
            self._escaped = byte == ord("\\") and not self._escaped
            if is_structure and byte in b",}" and self._dropping_at == len(self._open):
                self._dropping_at = 0
            if is_structure and byte in b"[]{},:":
                out += self._read_structure(byte)
            else:
                out += self._pass(byte)
        return bytes(out)

    def _pass(self, byte: int) -> bytes:
        if self._key is not None:
            self._key.append(byte)
        is_held = self._key is not None and bool(self._open[-1].seen)
        return b"" if is_held or self._dropping_at else bytes([byte])

    def _read_structure(self, byte: int) -> bytes:
        if byte == ord(":"):
            return self._end_key()
        if byte in b"]}":
            self._open.pop()
            self._key = None
        elif byte == ord(",") and self._open[-1].is_object:
            self._key = bytearray()
        passed = self._pass(byte)
        if byte in b"[{":
            self._open.append(_Container(is_object=byte == ord("{")))
            self._key = bytearray() if byte == ord("{") else None
        return passed

    def _end_key(self) -> bytes:
        written, self._key = bytes(self._key or b""), None
        seen, key = self._open[-1].seen, json.loads(written.lstrip(b","))
        held = written if seen else b""
        if key in seen and not self._dropping_at:
            self._dropping_at = len(self._open)
        seen.add(key)
        return b"" if self._dropping_at else held + b":"
