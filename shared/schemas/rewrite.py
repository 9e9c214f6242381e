"""Rewrites a user's schema into the keywords that llguidance compiles.

Where the two differ the result is narrower: an object that lists its properties gets no others.
"""

import time
from decimal import Decimal
from itertools import permutations
from math import perm
from typing import Any
from urllib.parse import unquote

from shared.protocol.job import JsonObject
from shared.schemas import strings
from shared.schemas.compiler import OWN_KEYWORD, Unenforceable
from shared.schemas.keywords import BOUNDS, COUNTS, SHAPES, UNSUPPORTED, modernize, types_of

MAX_DEPTH = 64
TIME_LIMIT_S = 5
_LARGEST_EXACT = 2**53 - 1
_MAX_SPELLED_ARRAYS = 400
_DESCRIBERS = ({"$ref"}, {"anyOf"}, {"properties", "patternProperties"})
_LARGEST_COUNT = 2**31 - 1
_NOTHING: JsonObject = {"allOf": [False]}


def rewrite(schema: Any, *, strict: bool) -> JsonObject:
    rewriter = _Rewriter(schema, strict)
    root = rewriter.node(schema, "#", 0, alone=True)
    while rewriter.waiting:
        name, pointer, alone = rewriter.waiting.pop()
        rewriter.definitions[name] = rewriter.node(rewriter.find(pointer), pointer, 0, alone=alone)
    checked: set[str] = set()
    for name in rewriter.definitions:
        _refuse_loops({"$ref": f"#/$defs/{name}"}, rewriter.definitions, 0, checked)
    return root | {"$defs": rewriter.definitions} if rewriter.definitions else root


class _Rewriter:
    def __init__(self, root: Any, strict: bool) -> None:
        self.root = root
        self.strict = strict
        self.deadline = time.thread_time() + TIME_LIMIT_S
        self.names: dict[tuple[str, bool], str] = {}
        self.waiting: list[tuple[str, str, bool]] = []
        self.definitions: JsonObject = {}

    def drop(self, node: JsonObject, keyword: str, path: str, why: str) -> None:
        if self.strict:
            raise Unenforceable(f"'{keyword}' at {path} {why}")
        node.pop(keyword, None)

    def node(self, schema: Any, path: str, depth: int, *, alone: bool) -> JsonObject:
        """`alone` says that no other schema describes the same value, and so none adds properties."""
        if depth > MAX_DEPTH:
            raise Unenforceable(f"it nests deeper than the limit of {MAX_DEPTH}")
        if time.thread_time() > self.deadline:
            raise Unenforceable(f"its patterns are over the limit on compile time of {TIME_LIMIT_S} s")
        if not isinstance(schema, dict):
            if self.strict and not isinstance(schema, bool):
                raise Unenforceable(f"the value at {path} is not a schema")
            return _NOTHING if schema is False else {}
        if schema.get("not") in ({}, True):  # zod's way to write "never"
            return _NOTHING
        node = self.known_keywords(modernize(schema), path)
        self.strings(node, path)
        self.numbers(node, path)
        self.unions(node, path)
        self.arrays(node, path)
        self.maps(node, path)
        describers = len(node.get("allOf", [])) + sum(bool(node.keys() & keys) for keys in _DESCRIBERS)
        # llguidance must prove that a oneOf's branches are apart as the user wrote them, not once closed.
        alone_here = alone and describers <= 1 and "oneOf" not in node
        self.descend(node, path, depth + 1, alone=alone_here)
        # Agents declare a map of free keys as a nested object with empty `properties`.
        is_free_map = not self.strict and path != "#" and node.get("properties") == {}
        if alone_here and not (is_free_map and "patternProperties" not in node):
            _close(node)
        return node

    def known_keywords(self, schema: JsonObject, path: str) -> JsonObject:
        node = {key: value for key, value in schema.items() if key in SHAPES}
        for keyword in sorted(UNSUPPORTED & schema.keys()):
            self.drop(node, keyword, path, "is not supported")
        for keyword in [key for key, value in node.items() if not SHAPES[key](value)]:
            self.drop(node, keyword, path, "has an invalid value")
        if "$ref" in node and self.find(node["$ref"]) is None:
            self.drop(node, "$ref", path, "does not point into the schema")
        if "type" not in node and ("properties" in node or "items" in node):
            node["type"] = "object" if "properties" in node else "array"
        return node | {key: min(int(node[key]), _LARGEST_COUNT) for key in COUNTS if key in node}

    def descend(self, node: JsonObject, path: str, depth: int, *, alone: bool) -> None:
        for key in ("items", "additionalProperties"):
            if isinstance(node.get(key), dict):
                node[key] = self.node(node[key], f"{path}/{key}", depth, alone=alone)
        for key in ("properties", "patternProperties"):
            if key in node:
                parts = node[key].items()
                node[key] = {k: self.node(v, f"{path}/{key}/{k}", depth, alone=alone) for k, v in parts}
        for key in ("prefixItems", "allOf", "anyOf", "oneOf"):
            if key in node:
                parts = enumerate(node[key])
                node[key] = [self.node(v, f"{path}/{key}/{i}", depth, alone=alone) for i, v in parts]
        if "$ref" in node:
            target = (node["$ref"], alone)
            if target not in self.names:
                self.names[target] = f"d{len(self.names)}"
                self.waiting.append((self.names[target], *target))
            node["$ref"] = f"#/$defs/{self.names[target]}"

    def find(self, pointer: str) -> Any:
        if pointer != "#" and not pointer.startswith("#/"):
            return None
        found = self.root
        for step in pointer.split("/")[1:]:
            if isinstance(found, list):
                found = {str(index): item for index, item in enumerate(found)}
            if not isinstance(found, dict):
                return None
            found = found.get(unquote(step).replace("~1", "/").replace("~0", "~"))
        return found

    def peek(self, schema: Any) -> JsonObject:
        """The valid and the unsupported keywords of a schema not yet rewritten, behind its references."""
        seen: JsonObject = {}
        for _ in range(MAX_DEPTH):
            if not isinstance(schema, dict):
                break
            own = modernize(schema).items()
            seen = {k: v for k, v in own if k in UNSUPPORTED or (k in SHAPES and SHAPES[k](v))} | seen
            schema = self.find(seen.get("$ref", ""))
            if schema is not None:
                del seen["$ref"]
        return seen

    def strings(self, node: JsonObject, path: str) -> None:
        name = node.pop("format", "")
        if "pattern" in node and (error := strings.pattern_error(node["pattern"])):
            if strings.spells_format(node["pattern"], name):
                node["pattern"] = strings.FORMAT_PATTERNS[name]
            else:
                self.drop(node, "pattern", path, f"does not compile: {error}")
        if not name or name in strings.ANY_TEXT_FORMATS or "string" not in types_of(node):
            return
        if name in strings.COMPILED_FORMATS:
            node["format"] = name
            if name in strings.CALENDAR_PATTERNS:
                node.setdefault("pattern", strings.CALENDAR_PATTERNS[name])
        elif "pattern" in node:
            return  # zod names its own formats, and spells each out beside the name.
        elif name in strings.FORMAT_PATTERNS:
            node["pattern"] = strings.FORMAT_PATTERNS[name]
        else:
            self.drop(node, "format", path, f"is {name!r}, which is not supported")

    def numbers(self, node: JsonObject, path: str) -> None:
        """llguidance counts in doubles, so clamp bounds to the integers that a double holds exactly."""
        for key in ("const", "enum"):
            if not _is_written_exactly(node.get(key)):
                self.drop(node, key, path, "holds an integer with more digits than a double keeps")
        for key in BOUNDS:
            if abs(node.get(key, 0)) <= _LARGEST_EXACT:
                continue
            is_upper_bound = key in ("maximum", "exclusiveMaximum")
            if (node[key] > 0) == is_upper_bound:
                node[key] = _LARGEST_EXACT if node[key] > 0 else -_LARGEST_EXACT
            else:
                self.drop(node, key, path, f"leaves no number between -{_LARGEST_EXACT} and {_LARGEST_EXACT}")

    def unions(self, node: JsonObject, path: str) -> None:
        if "anyOf" in node:
            node["anyOf"] = self.without_decimal_text(node["anyOf"])
        if "oneOf" not in node or "anyOf" in node:
            return
        branches = [self.peek(branch) for branch in node["oneOf"]]
        tag = self.tag_of(branches)
        if tag and any(tag not in branch.get("required", []) for branch in branches):
            # A tag with a default is optional, and a value without it would fit several branches.
            node["required"] = list(dict.fromkeys([*node.get("required", []), tag]))
        types = [name for branch in branches for name in types_of(branch)]
        apart = len(set(types)) == len(types)
        if tag or apart or not self.strict:
            node["anyOf"] = node.pop("oneOf")

    def without_decimal_text(self, branches: list[Any]) -> list[Any]:
        """pydantic's Decimal is a number, or a string whose pattern looks ahead. The number will do."""
        peeked = [self.peek(branch) for branch in branches]
        if not any(branch.get("type") == "number" for branch in peeked):
            return branches
        looks_ahead = [branch.get("pattern", "").startswith("^(?!") for branch in peeked]
        return [branch for branch, skip in zip(branches, looks_ahead, strict=True) if not skip] or branches

    def tag_of(self, branches: list[JsonObject]) -> str | None:
        """The property whose value tells the objects of a discriminated union apart."""
        for name in branches[0].get("properties", {}):
            tags = [self.values_of(branch.get("properties", {}).get(name)) for branch in branches]
            values = [value for tag in tags for value in tag]
            if (
                all(tags)
                and not any(isinstance(v, dict | list) for v in values)
                and len(set(values)) == len(values)
            ):
                return str(name)
        return None

    def values_of(self, schema: Any) -> list[Any]:
        node = self.peek(schema)
        values = [node["const"]] if "const" in node else node.get("enum", [])
        return [True, False] if not values and node.get("type") == "boolean" else list(values)

    def arrays(self, node: JsonObject, path: str) -> None:
        if not node.pop("uniqueItems", False) or node.get("maxItems", 2) < 2:
            return
        values = [] if "prefixItems" in node else self.values_of(node.get("items"))
        least = node.get("minItems", 0)
        if values:
            node["maxItems"] = min(node.get("maxItems", len(values)), len(values))
        if least < 2 and "prefixItems" not in node:
            node[OWN_KEYWORD] = {"uniqueItems": True}
        elif (
            "enum" not in node
            and 0 < len(values) < 32
            and perm(len(values), node["maxItems"]) <= _MAX_SPELLED_ARRAYS
        ):
            sizes = range(least, node["maxItems"] + 1)
            node["enum"] = [list(order) for size in sizes for order in permutations(values, size)]
        else:
            why = "needs a short enum of items when it comes with minItems above 1 or prefixItems"
            self.drop(node, "uniqueItems", path, why)

    def maps(self, node: JsonObject, path: str) -> None:
        """Turn `propertyNames` into properties, or into a pattern for them."""
        if "propertyNames" not in node:
            return
        given = node.pop("propertyNames")
        names = self.peek(given)
        names.pop("type", None)
        if not names and given is not False:
            return
        values = node.get("additionalProperties", True)
        if node.get("properties") or node.get("patternProperties"):
            self.drop(node, "propertyNames", path, "is not supported beside properties or patternProperties")
        elif len(names) == 1 and (keys := self.values_of(given)):
            node |= {"properties": {str(key): values for key in keys}, "additionalProperties": False}
        elif names and (pattern := _name_pattern(names)):
            node |= {"patternProperties": {pattern: values}, "additionalProperties": False}
        else:
            self.drop(node, "propertyNames", path, "must be just an enum, a pattern, a format or a length")


def _is_written_exactly(value: Any) -> bool:
    """llguidance reads a fixed integer as a double. It writes that as an int64, or else as Python would."""
    if isinstance(value, dict | list):
        return all(map(_is_written_exactly, value.values() if isinstance(value, dict) else value))
    if not isinstance(value, int):
        return True
    double = float(Decimal(value))
    return value == (double if abs(value) < 2**63 else Decimal(repr(double)))


def _name_pattern(names: JsonObject) -> str | None:
    if names.keys() <= {"minLength", "maxLength"}:
        pattern = f"^.{{{int(names.get('minLength', 0))},{names.get('maxLength', '')}}}$"
    elif names.keys() <= {"pattern", "format"}:
        pattern = names.get("pattern") or strings.FORMAT_PATTERNS.get(names.get("format", ""), "")
    else:
        return None
    return pattern if pattern and not strings.pattern_error(pattern) else None


def _close(node: JsonObject) -> None:
    """Forbid unlisted keys, since a weak model that may invent keys never stops doing so."""
    if node.keys() & {"additionalProperties", "minProperties"}:
        return
    if "properties" in node or "patternProperties" in node:
        listed = node.get("properties", {})
        node["properties"] = listed | {name: {} for name in node.get("required", []) if name not in listed}
        node["additionalProperties"] = False


def _refuse_loops(node: JsonObject, definitions: JsonObject, depth: int, done: set[str]) -> None:
    """A reference that leads back to itself with no object or array between describes no value."""
    if depth > MAX_DEPTH:
        raise Unenforceable(f"'$ref' loops, or chains deeper than the limit of {MAX_DEPTH}")
    for key in ("allOf", "anyOf", "oneOf"):
        for part in node.get(key, []):
            if part:
                _refuse_loops(part, definitions, depth + 1, done)
    name = node.get("$ref", "").rpartition("/")[2]
    if name and name not in done:
        _refuse_loops(definitions[name], definitions, depth + 1, done)
        done.add(name)
