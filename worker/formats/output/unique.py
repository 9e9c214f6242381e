"""Enforces `uniqueItems`, which no context-free grammar can, by leaving repeated items out of the stream."""

import json
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

from shared.protocol.job import JsonObject
from shared.schemas.compiler import OWN_KEYWORD
from shared.schemas.keywords import types_of
from shared.schemas.patterns.matching import matches
from worker.formats.grammar.validation import fits
from worker.formats.grammar.values import with_definitions

Placed = list[tuple[int, int]]
"""Bytes, each with its offset in the model's output."""


def has_unique_items(schema: JsonObject) -> bool:
    return f'"{OWN_KEYWORD}": ' in json.dumps(schema)


@dataclass
class _Container:
    is_array: bool
    schemas: list[JsonObject]
    unique: bool
    index: int = 0
    key: str = ""
    item: Placed = field(default_factory=list)
    """In a unique array: the item so far, with the comma before it."""
    seen: set[Any] = field(default_factory=set)


class UniqueItems:
    """A filter on one valid JSON value. It holds back each item of a unique array until that is whole."""

    def __init__(self, schema: JsonObject) -> None:
        self._root = schema
        self._open: list[_Container] = []
        self._word = bytearray()
        """The key or scalar since the last bracket, comma or colon."""
        self._in_string = False
        self._escaped = False
        self._out: Placed = []

    def feed(self, data: bytes, offset: int) -> Placed:
        self._out = []
        for place, byte in enumerate(data, offset):
            if not self._in_string and byte in b"[]{},:":
                self._read_structure(place, byte)
                self._word.clear()
                continue
            self._write([(place, byte)], self._open)
            self._word.append(byte)
            if byte == ord('"') and not self._escaped:
                self._in_string = not self._in_string
            self._escaped = byte == ord("\\") and not self._escaped
        return self._out

    def _read_structure(self, place: int, byte: int) -> None:
        if byte in b",]":
            self._end_item(self._open[-1])
        if byte in b"]}":
            self._open.pop()
        self._write([(place, byte)], self._open)
        if byte == ord(":"):
            self._open[-1].key = json.loads(self._word)
        elif byte == ord(","):
            self._rule_out(self._open[-1])
        elif byte in b"[{":
            is_array = byte == ord("[")
            schemas = self._schemas_here("array" if is_array else "object")
            unique = is_array and any(OWN_KEYWORD in schema for schema in schemas)
            self._open.append(_Container(is_array, schemas, unique))

    def _rule_out(self, container: _Container) -> None:
        """Drop the union branches that this property contradicts, and their `uniqueItems` with them."""
        if container.is_array or len(container.schemas) < 2 or not self._word.strip():
            return
        value, definitions = json.loads(self._word), self._root.get("$defs", {})
        container.schemas = [
            schema
            for schema in container.schemas
            if fits(value, with_definitions({"allOf": _subschemas(schema, container)}, definitions))
        ]

    def _write(self, placed: Placed, containers: list[_Container]) -> None:
        holder = next((container for container in reversed(containers) if container.unique), None)
        (holder.item if holder else self._out).extend(placed)

    def _end_item(self, container: _Container) -> None:
        container.index += 1
        item, container.item = container.item, []
        if text := bytes(byte for _, byte in item).lstrip(b", "):
            value = _comparable(json.loads(text, parse_int=Decimal))
            if value not in container.seen:
                container.seen.add(value)
                self._write(item, self._open[:-1])

    def _schemas_here(self, kind: str) -> list[JsonObject]:
        """Every schema that may describe the container that opens now."""
        waiting = [self._root]
        if self._open:
            parent = self._open[-1]
            waiting = [part for schema in parent.schemas for part in _subschemas(schema, parent)]
        found: dict[int, JsonObject] = {}
        while waiting:
            schema = waiting.pop()
            if isinstance(schema, dict) and id(schema) not in found and kind in types_of(schema):
                found[id(schema)] = schema
                waiting += [part for key in ("anyOf", "oneOf", "allOf") for part in schema.get(key, [])]
                if "$ref" in schema:
                    waiting.append(self._root["$defs"][schema["$ref"].rpartition("/")[2]])
        return list(found.values())


def _subschemas(schema: JsonObject, parent: _Container) -> list[Any]:
    if parent.is_array:
        prefix = schema.get("prefixItems", [])
        return [prefix[parent.index] if parent.index < len(prefix) else schema.get("items")]
    parts = [
        part for pattern, part in schema.get("patternProperties", {}).items() if matches(pattern, parent.key)
    ]
    if parent.key in schema.get("properties", {}):
        parts.append(schema["properties"][parent.key])
    return parts or [schema.get("additionalProperties", True)]


def _comparable(value: Any) -> Any:
    """Equal when JSON Schema calls the values equal: 1 is 1.0 but not true, and keys have no order."""
    if isinstance(value, dict):
        return frozenset((key, _comparable(item)) for key, item in value.items())
    if isinstance(value, list):
        return tuple(map(_comparable, value))
    return (isinstance(value, bool), value)
