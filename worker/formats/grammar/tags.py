"""Arguments between tags, as Qwen3-Coder and GLM write them: their grammar, and their reading as JSON.

The text of a value does not show its type, so both go by the tool's schema.
"""

import json
import re
from dataclasses import dataclass
from typing import Any

from shared.protocol.job import JsonObject
from worker.formats.families import Tags
from worker.formats.grammar.lark import Lark, other_key, raw_string
from worker.formats.grammar.validation import fits
from worker.formats.grammar.values import Members, branches, is_impossible, is_plain_string, whole
from worker.formats.output.scanners import JsonScanner, before_marker, escape
from worker.formats.prompt.instructions import dump
from worker.formats.reply_format import literal

_BARRED_IN_KEYS = "<>\n"
# Qwen's templates print earlier calls with Python's `str`, so its models write these too.
_PYTHON = {"True": True, "False": False, "None": None}
_MAY_BE_JSON = re.compile(rb"[\[{]|[-+.\deE]*\Z")
_WORDS = (b"true", b"false", b"null", b"True", b"False", b"None")


@dataclass(frozen=True)
class _Form:
    """How one value is written: as one of `spellings`, as one of the raw `strings`, or else as JSON."""

    spellings: dict[str, Any]
    strings: list[JsonObject]
    only_string: bool = False

    @property
    def is_json(self) -> bool:
        return not (self.spellings or self.strings)


def _form(schema: JsonObject, definitions: JsonObject, close: str) -> _Form:
    options = branches(schema, definitions) or []
    strings = [option for option in options if is_plain_string(option)]
    constants = [option["const"] for option in options if "const" in option]
    spellings = {word: value for word, value in _PYTHON.items() if any(value is c for c in constants)}
    spellings |= {value if isinstance(value, str) else dump(value): value for value in constants}
    natural = len(strings) + len(constants) == len(options)
    # Any JSON is also a string without limits, and is told from one when it is read.
    covered = natural or {"type": "string"} in strings
    if not covered or any((text + close).find(close) < len(text) for text in spellings):
        return _Form({}, [])
    return _Form(spellings, strings, natural and all(isinstance(value, str) for value in constants))


def _members(schema: JsonObject) -> Members | None:
    options = branches(schema, schema.get("$defs", {})) or []
    return Members.of(options[0], _BARRED_IN_KEYS) if len(options) == 1 else None


def tags_rule(lark: Lark, syntax: Tags, schema: JsonObject) -> str:
    definitions, members = schema.get("$defs", {}), _members(schema)
    if members is None:
        return lark.rule(f"{lark.json(schema)} {lark.text(chr(10))}")

    def value(part: JsonObject) -> str:
        form = _form(part, definitions, syntax.value_close)
        if form.is_json:
            return f"{lark.json(part, definitions)} {lark.text(syntax.value_close)}"
        ways = [f"/{literal(text + syntax.value_close)}/" for text in form.spellings]
        return lark.terminal(" | ".join(ways + [raw_string(s, syntax.value_close) for s in form.strings]))

    pairs = [
        f"({lark.text(syntax.key_open + key + syntax.key_close)} {value(part)})"
        + "?" * (key not in members.required)
        for key, part in members.properties.items()
        if key in members.required or not is_impossible(part)
    ]
    if members.others is not None:
        name = other_key(_BARRED_IN_KEYS, members.properties)
        key = lark.terminal(f"/{literal(syntax.key_open)}/ {name} /{literal(syntax.key_close)}/")
        pairs.append(f"({key} {value(members.others)})*")
    return lark.rule(" ".join(pairs))


def tags_scanner(syntax: Tags, schema: JsonObject) -> "TagScanner | JsonScanner":
    members = _members(schema)
    return TagScanner(syntax, members, schema.get("$defs", {})) if members else JsonScanner()


class TagScanner:
    def __init__(self, syntax: Tags, members: Members, definitions: JsonObject) -> None:
        self.done = False
        self.closer = b""
        """What ends the value that is being read, if one is."""
        self._syntax = syntax
        self._members = members
        self._definitions = definitions
        self._started = False
        self._schema: JsonObject = {}
        self._form = _Form({}, [])
        self._streaming = False
        self._json: JsonScanner | None = None

    def step(self, data: bytes) -> tuple[bytes, bytes]:
        """The next JSON that `data` settles, and the rest of `data`."""
        return self._value(data) if self.closer else self._key(data)

    def _key(self, data: bytes) -> tuple[bytes, bytes]:
        opener = self._syntax.key_open.encode()
        if not opener.startswith(data[: len(opener)]):
            self.done = True
            return b"}" if self._started else b"{}", data
        name, found, rest = data[len(opener) :].partition(self._syntax.key_close.encode())
        if not found:
            return b"", data
        self._schema = self._members.properties.get(name.decode(errors="ignore"), self._members.others) or {}
        self._form = _form(self._schema, self._definitions, self._syntax.value_close)
        self._json = JsonScanner() if self._form.is_json else None
        self.closer = self._syntax.value_close.encode()
        lead, self._started = b", " if self._started else b"{", True
        return lead + b'"' + escape(name) + b'": ', rest

    def _value(self, data: bytes) -> tuple[bytes, bytes]:
        if self._json and self._json.closer:  # A JSON string may hold the closing tag.
            return self._json.step(data)
        text, after = before_marker(data, self.closer)
        if self._json and text:
            piece, rest = self._json.step(text)
            return piece, rest + data[len(text) :]
        if after is not None:
            piece = b"" if self._json else escape(text) + b'"' if self._streaming else self._typed(text)
            self.closer, self._streaming = b"", False
            return piece, after
        if self._json or not (self._streaming or self._is_string(text)):
            return b"", data
        opening, self._streaming = b"" if self._streaming else b'"', True
        return opening + escape(text), data[len(text) :]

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
                if fits(value, whole(self._schema, self._definitions)):
                    return json.dumps(value, ensure_ascii=False, allow_nan=False).encode()
            except (ValueError, RecursionError):
                pass
        return dump(text).encode()
