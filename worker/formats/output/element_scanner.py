"""Reads arguments as nested elements, as MiniMax-M3 writes them, and turns them into JSON."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from shared.protocol.job import JsonObject
from worker.formats.families import Elements
from worker.formats.grammar.validation import fits
from worker.formats.grammar.values import all_of, as_schema, branches, property_of, with_definitions
from worker.formats.output.scanners import before_delimiter, json_escape
from worker.formats.prompt.instructions import dump


@dataclass
class _Element:
    key: str
    text: bytes = b""
    children: list["_Element"] = field(default_factory=list)


class ElementScanner:
    """Only its schema tells what an element is, so an argument is held until it closes. Text streams."""

    def __init__(self, syntax: Elements, schema: JsonObject) -> None:
        self.done = False
        self._syntax = syntax
        self._definitions = schema.get("$defs", {})
        self._options = branches(schema, self._definitions) or []
        self._open: list[_Element] = []
        self._started = False
        self._streaming = False

    @property
    def closer(self) -> bytes:
        """What ends the current value. Empty between arguments."""
        return self._syntax.close.encode() if self._open else b""

    def step(self, data: bytes) -> tuple[bytes, bytes]:
        """Consume a prefix of `data`. Returns its JSON, and the bytes that are left."""
        text, after = before_delimiter(data, self._syntax.open.encode())
        if not self._open and (text or (after or b"").startswith(b"/")):
            self.done = True
            return b"}" if self._started else b"{}", data
        if text:
            self._open[-1].text += b"" if self._streaming else text
            return json_escape(text) if self._streaming else b"", data[len(text) :]
        tag, found, rest = (after or b"").partition(b">")
        if not found:
            return b"", data
        return self._close() if tag.startswith(b"/") else self._begin(tag.decode(errors="ignore")), rest

    def _begin(self, key: str) -> bytes:
        self._open.append(_Element(key))
        if self._open[1:]:
            self._open[-2].children.append(self._open[-1])
            return b""
        lead, self._started = b", " if self._started else b"{", True
        self._streaming = branches(self._argument(key), self._definitions) == [{"type": "string"}]
        return lead + dump(key).encode() + (b': "' if self._streaming else b": ")

    def _close(self) -> bytes:
        element = self._open.pop()
        if self._open:
            return b""
        return b'"' if self._streaming else dump(self._read(element, self._argument(element.key))).encode()

    def _argument(self, key: str) -> JsonObject:
        schemas = {
            dump(schema): schema
            for option in self._options
            if (schema := property_of(option, key)) is not False
        }
        return (
            all_of(*schemas.values())
            if len(schemas) == 1
            else {"anyOf": list(map(as_schema, schemas.values()))}
        )

    def _read(self, element: _Element, schema: JsonObject) -> Any:
        """The first reading that fits. None does while a unique array still has its repeats."""
        whole, readings = with_definitions(schema, self._definitions), list(self._readings(element, schema))
        return next((value for value in readings if fits(value, whole)), readings[0] if readings else None)

    def _readings(self, element: _Element, schema: JsonObject) -> Iterator[Any]:
        children = element.children
        if not children:
            text = element.text.decode(errors="ignore")
            parsed = []
            with suppress(ValueError, RecursionError):
                parsed.append(json.loads(json.dumps(json.loads(text), allow_nan=False)))
            # Quotes belong to the text, unless only the string inside them fits.
            yield from [text, *parsed] if text.startswith('"') else [*parsed, text]
            yield from [] if text else [[], {}]
            return
        options = branches(schema, self._definitions) or []
        if all(child.key == self._syntax.item for child in children):
            for option in (option for option in options if option.get("type") == "array"):
                yield [self._read(child, as_schema(option.get("items", True))) for child in children]
        for option in (option for option in options if option.get("type") == "object"):
            yield {
                child.key: self._read(child, as_schema(property_of(option, child.key))) for child in children
            }
