"""How a schema's values can be written in an argument syntax that is not JSON.

Such a syntax has natural forms for plain strings and fixed values. What a form cannot hold to its
schema, such as a string with a pattern, is written as JSON, so that nothing goes unenforced.
"""

import json
from collections.abc import Iterator
from typing import Any

from shared.protocol.job import JsonObject
from shared.schemas.compiler import OWN_KEYWORD, compile_error
from shared.schemas.keywords import TYPES
from worker.formats.grammar.validation import fits

_KEYWORDS_OF = {
    "string": {"minLength", "maxLength", "pattern", "format"},
    "number": {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"},
    "array": {"items", "prefixItems", "minItems", "maxItems"},
    "object": {"properties", "required", "additionalProperties", "patternProperties"}
    | {"minProperties", "maxProperties"},
}
_KEYWORDS_OF["integer"] = _KEYWORDS_OF["number"]
_MAX_STEPS = 2000
_MAX_MERGES = 2000
_MAX_COUNTED_LENGTH = 2048  # For a raw string, compile time grows with the bound.


class _TooComplex(Exception):
    """A schema has too many alternatives, or parts that cannot be merged."""


def branches(schema: JsonObject, definitions: JsonObject) -> list[JsonObject] | None:
    """The schema as alternatives that each have a `const` or one `type`. None if it is not that simple."""
    try:
        return _branches(schema, definitions, iter(range(_MAX_STEPS)))
    except (_TooComplex, RecursionError):
        return None


def _branches(schema: Any, definitions: JsonObject, steps: Iterator[int]) -> list[JsonObject]:
    if schema is False:
        return []
    node = {key: value for key, value in as_schema(schema).items() if key not in ("$defs", OWN_KEYWORD)}
    if "oneOf" in node or next(steps, None) is None:
        raise _TooComplex
    parts = [_branches(part, definitions, steps) for part in node.pop("allOf", [])]
    if reference := node.pop("$ref", None):
        parts.append(_branches(definitions[reference.rpartition("/")[2]], definitions, steps))
    if union := node.pop("anyOf", None):
        parts.append([branch for part in union for branch in _branches(part, definitions, steps)])
    if node or not parts:
        parts.insert(0, _by_type(node, definitions))
    found = parts[0]
    for part in parts[1:]:
        if len(found) * len(part) > _MAX_MERGES:
            raise _TooComplex
        found = [both for one in found for other in part if (both := _merged(one, other, definitions))]
    return found


def _merged(one: JsonObject, other: JsonObject, definitions: JsonObject) -> JsonObject | None:
    """The branch of the values that fit both, or None if there is no such value."""
    for fixed, rest in ((one, other), (other, one)):
        if "const" in fixed:
            return fixed if fits(fixed["const"], with_definitions(rest, definitions)) else None
    types = {one["type"], other["type"]}
    if len(types) > 1 and types != {"integer", "number"}:
        return None
    both = one | other | {"type": min(types)}
    if both.keys() & {"patternProperties", "prefixItems"} and len(one) > 1 and len(other) > 1:
        raise _TooComplex
    for key in (one.keys() & other.keys()) - {"type", "properties"}:
        both[key] = _merged_keyword(key, one[key], other[key])
    if "properties" in both:
        names = one.get("properties", {}) | other.get("properties", {})
        both["properties"] = {
            name: all_of(property_of(one, name), property_of(other, name)) for name in names
        }
    return both


def _merged_keyword(key: str, one: Any, other: Any) -> Any:
    if key == "required":
        return list(dict.fromkeys([*one, *other]))
    if key in ("items", "additionalProperties"):
        return False if one is False or other is False else all_of(one, other)
    if "min" in key.lower():
        return max(one, other)
    if "max" in key.lower():
        return min(one, other)
    if one != other:
        raise _TooComplex
    return one


def property_of(branch: JsonObject, name: str) -> Any:
    return branch.get("properties", {}).get(name, branch.get("additionalProperties", True))


def all_of(*schemas: Any) -> JsonObject:
    parts = [as_schema(schema) for schema in schemas if as_schema(schema)]
    return {"allOf": parts} if parts[1:] else parts[0] if parts else {}


def as_schema(schema: Any) -> JsonObject:
    """A schema that may be a boolean, as an object."""
    return schema if isinstance(schema, dict) else {} if schema else {"allOf": [False]}


def _by_type(node: JsonObject, definitions: JsonObject) -> list[JsonObject]:
    if "const" in node or "enum" in node:
        values = [node["const"]] if "const" in node else node["enum"]
        rest = with_definitions({key: value for key, value in node.items() if key != "enum"}, definitions)
        return [{"const": value} for value in values if fits(value, rest)]
    types = node.get("type", [name for name in TYPES if name != "integer"])
    found: list[JsonObject] = []
    for name in [types] if isinstance(types, str) else types:
        if name in _KEYWORDS_OF:
            found.append({"type": name} | {key: node[key] for key in node if key in _KEYWORDS_OF[name]})
        elif name == "boolean":
            found += [{"const": True}, {"const": False}]
        else:
            found.append({"const": None})
    return found


def with_definitions(schema: JsonObject, definitions: JsonObject) -> JsonObject:
    """A subschema with the definitions that its references need."""
    return schema | {"$defs": definitions} if definitions else schema


def is_impossible(schema: JsonObject) -> bool:
    """Whether the schema allows no value. An optional property with such a schema is left out."""
    return '"$ref"' not in json.dumps(schema) and bool(compile_error(schema))


def is_plain_string(branch: JsonObject) -> bool:
    least: int = branch.get("minLength", 0)
    countable = least <= branch.get("maxLength", least) <= _MAX_COUNTED_LENGTH
    return branch.get("type") == "string" and countable and not branch.keys() & {"pattern", "format"}
