"""Reads arguments between tags, as Qwen3-Coder and GLM write them, and turns them into JSON."""

import json
import re

from shared.protocol.job import JsonObject
from worker.formats.families import Tags
from worker.formats.grammar.tags import TagArguments, ValueForm, value_form
from worker.formats.grammar.validation import fits
from worker.formats.grammar.values import with_definitions
from worker.formats.output.scanners import JsonScanner, before_delimiter, json_escape
from worker.formats.prompt.instructions import dump

_MAY_BE_JSON = re.compile(rb"[\[{]|[-+.\deE]*\Z")
_WORDS = (b"true", b"false", b"null", b"True", b"False", b"None")


def tags_scanner(syntax: Tags, schema: JsonObject, *, any_order: bool) -> "TagScanner | JsonScanner":
    arguments = TagArguments.of(syntax, schema, any_order=any_order)
    return TagScanner(syntax, arguments) if arguments else JsonScanner()


class TagScanner:
    def __init__(self, syntax: Tags, arguments: TagArguments) -> None:
        self.done = False
        self.closer = b""
        """The tag that ends the current value. Empty between values."""
        self._syntax = syntax
        self._arguments = arguments
        self._definitions = arguments.definitions
        self._started = False
        self._schema: JsonObject = {}
        self._form = ValueForm({}, [])
        self._streaming = False
        self._json: JsonScanner | None = None

    def step(self, data: bytes) -> tuple[bytes, bytes]:
        """Consume a prefix of `data`. Returns its JSON, and the bytes that are left."""
        return self._value(data) if self.closer else self._key(data)

    def _key(self, data: bytes) -> tuple[bytes, bytes]:
        opener = self._syntax.key_open.encode()
        if not opener.startswith(data[: len(opener)]):
            self.done = True
            return b"}" if self._started else b"{}", data
        name, found, rest = data[len(opener) :].partition(self._syntax.key_close.encode())
        if not found:
            return b"", data
        self._schema = next(iter(self._arguments.schemas_of(name.decode(errors="ignore"))), {})
        self._form = value_form(self._schema, self._definitions, self._syntax.value_close)
        self._json = JsonScanner() if self._form.is_json else None
        self.closer = self._syntax.value_close.encode()
        lead = b", " if self._started else b"{"
        self._started = True
        return lead + b'"' + json_escape(name) + b'": ', rest

    def _value(self, data: bytes) -> tuple[bytes, bytes]:
        if self._json and self._json.closer:  # A JSON string may hold the closing tag.
            return self._json.step(data)
        text, after = before_delimiter(data, self.closer)
        if self._json and text:
            piece, rest = self._json.step(text)
            return piece, rest + data[len(text) :]
        if after is not None:
            return self._end_value(text), after
        if self._json or not (self._streaming or self._is_string(text)):
            return b"", data
        opening = b"" if self._streaming else b'"'
        self._streaming = True
        return opening + json_escape(text), data[len(text) :]

    def _end_value(self, text: bytes) -> bytes:
        was_streaming = self._streaming
        self.closer = b""
        self._streaming = False
        if self._json:
            return b""
        return json_escape(text) + b'"' if was_streaming else self._typed(text)

    def _is_string(self, start: bytes) -> bool:
        if self._form.only_string:
            return True
        return not (_MAY_BE_JSON.match(start) or any(word.startswith(start) for word in _WORDS))

    def _typed(self, raw: bytes) -> bytes:
        text = raw.decode(errors="ignore")
        if text in self._form.spellings:
            return dump(self._form.spellings[text]).encode()
        if not self._is_string(raw):
            try:
                value = json.loads(text)
                if fits(value, with_definitions(self._schema, self._definitions)):
                    return json.dumps(value, ensure_ascii=False, allow_nan=False).encode()
            except (ValueError, RecursionError):
                pass
        return dump(text).encode()
