"""Reads arguments between tags, as Qwen3-Coder and GLM write them, and turns them into JSON."""

import json
import re

from shared.protocol.job import JsonObject
from worker.formats.families import Tags
from worker.formats.grammar.tags import TagArguments, ValueForm, value_form
from worker.formats.grammar.validation import fits
from worker.formats.grammar.values import with_definitions
from worker.formats.output.scanners import JsonScanner, as_json, before_delimiter, json_escape
from worker.formats.prompt.instructions import dump

_MAY_BE_JSON = re.compile(rb"[\[{]|[-+.\deE]*\Z")
_WORDS = (b"true", b"false", b"null", b"True", b"False", b"None")
_STRING = ValueForm({}, [{"type": "string"}], only_string=True)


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
        self._may_be_wrapped = False
        closes = {syntax.key_close, *dict(syntax.typed).values()}
        self._key_close = re.compile("|".join(map(re.escape, closes)).encode())
        self._json: JsonScanner | None = None

    def step(self, data: bytes) -> tuple[bytes, bytes]:
        """Consume a prefix of `data`. Returns its JSON, and the bytes that are left."""
        return self._value(data) if self.closer else self._key(data)

    def _key(self, data: bytes) -> tuple[bytes, bytes]:
        syntax = self._syntax
        opener = ((syntax.separator if self._started else "") + syntax.key_open).encode()
        if not opener.startswith(data[: len(opener)]):
            self.done = True
            return b"}" if self._started else b"{}", data
        key_close = self._key_close.search(data, len(opener))
        if not key_close:
            return b"", data
        name, rest = data[len(opener) : key_close.start()], data[key_close.end() :]
        self._schema = next(iter(self._arguments.schemas_of(name.decode(errors="ignore"))), {})
        if syntax.typed:
            self._form = _STRING if key_close[0] == syntax.key_close.encode() else ValueForm({}, [])
        else:
            self._form = value_form(self._schema, self._definitions, syntax)
        self._json = JsonScanner() if self._form.is_json else None
        self._may_be_wrapped = bool(syntax.wrap) and not self._json
        self.closer = syntax.value_close.encode()
        lead = b", " if self._started else b"{"
        self._started = True
        return lead + b'"' + json_escape(name) + b'": ', rest

    def _value(self, data: bytes) -> tuple[bytes, bytes]:
        if self._json and self._json.closer:  # A JSON string may hold the closing tag.
            return self._json.step(data)
        if self._may_be_wrapped and self._syntax.wrap:
            opener, closer = (part.encode() for part in self._syntax.wrap)
            if data.startswith(opener):
                self._may_be_wrapped, self._streaming, self.closer = False, True, closer + self.closer
                return b'"', data[len(opener) :]
            if opener.startswith(data):
                return b"", data
            self._may_be_wrapped = False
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
                value = json.loads(as_json(raw) if self._syntax.python and raw[:1] in b"[{" else text)
                if fits(value, with_definitions(self._schema, self._definitions)):
                    return json.dumps(value, ensure_ascii=False, allow_nan=False).encode()
            except (ValueError, RecursionError):
                pass
        return dump(text).encode()
