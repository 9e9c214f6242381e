"""How a schema's values can be written in an argument syntax that is not JSON.

Such a syntax has natural forms for plain strings and fixed values. What a form cannot hold to its
schema, such as a string with a pattern, is written as JSON, so that nothing goes unenforced.
"""

import json
from dataclasses import dataclass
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
_OBJECT_CONSTRAINTS = {"patternProperties", "minProperties", "maxProperties"}
_MAX_BRANCHES = 2000
_MAX_COUNTED_LENGTH = 2048  # For a raw string, compile time grows with the bound.


def branches(schema: JsonObject, definitions: JsonObject) -> list[JsonObject] | None:
    """The schema as alternatives that each have a `const` or one `type`. None if it is not that simple."""
    found: list[JsonObject] = []
    waiting = [schema]
    for _ in range(_MAX_BRANCHES):
        if not waiting:
            return found
        node = {key: value for key, value in waiting.pop().items() if key not in ("$defs", OWN_KEYWORD)}
        if node.keys() == {"$ref"}:
            waiting.append(definitions[node["$ref"].rpartition("/")[2]])
        elif node.keys() == {"anyOf"}:
            waiting += reversed(node["anyOf"])
        elif node.keys() & {"$ref", "anyOf", "oneOf", "allOf"}:
            return None
        else:
            found += _by_type(node, definitions)
    return None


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


@dataclass(frozen=True)
class Members:
    """An object that is no more than listed properties and, perhaps, any others."""

    properties: JsonObject
    required: list[str]
    others: JsonObject | None

    @classmethod
    def of(cls, branch: JsonObject, barred: str) -> "Members | None":
        """`barred` are the characters that a key cannot hold in the syntax at hand."""
        if branch.get("type") != "object" or branch.keys() & _OBJECT_CONSTRAINTS:
            return None
        properties, required = branch.get("properties", {}), branch.get("required", [])
        if not set(required) <= properties.keys() or any(not k or set(k) & set(barred) for k in properties):
            return None
        others: Any = branch.get("additionalProperties", True)
        if isinstance(others, bool):
            return cls(properties, required, {} if others else None)
        return cls(properties, required, None if is_impossible(others) else others)
