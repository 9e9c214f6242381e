"""What each JSON Schema keyword must look like, and its older spellings."""

from collections.abc import Callable
from typing import Any

from shared.protocol.job import JsonObject

TYPES = ("string", "number", "integer", "boolean", "null", "object", "array")
BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum")

UNSUPPORTED = frozenset(
    {"not", "if", "contains", "dependencies", "dependentRequired", "dependentSchemas"}
    | {"unevaluatedItems", "unevaluatedProperties", "$dynamicRef", "$recursiveRef", "contentSchema"}
)
"""Keywords that cannot be enforced. A keyword that is neither here nor in SHAPES is an annotation."""


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _is_count(value: Any) -> bool:
    return _is_number(value) and 0 <= value < 2**64 and value == int(value)


def _is_schema(value: Any) -> bool:
    return isinstance(value, dict | bool)


def _is_type(value: Any) -> bool:
    names = value if isinstance(value, list) else [value]
    return bool(names) and all(name in TYPES for name in names)


def _is(kind: type) -> Callable[[Any], bool]:
    return lambda value: isinstance(value, kind)


COUNTS = ("minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties")
SHAPES: dict[str, Callable[[Any], bool]] = {
    **dict.fromkeys(BOUNDS, _is_number),
    **dict.fromkeys(COUNTS, _is_count),
    **dict.fromkeys(("$ref", "pattern", "format"), _is(str)),
    **dict.fromkeys(("properties", "patternProperties"), _is(dict)),
    **dict.fromkeys(("items", "additionalProperties", "propertyNames"), _is_schema),
    **dict.fromkeys(
        ("anyOf", "oneOf", "allOf", "enum"), lambda value: isinstance(value, list) and bool(value)
    ),
    "prefixItems": _is(list),
    "uniqueItems": _is(bool),
    "type": _is_type,
    "const": lambda _: True,
    "multipleOf": lambda value: _is_number(value) and value > 0,
    "required": lambda value: isinstance(value, list) and all(isinstance(name, str) for name in value),
}


def modernize(schema: JsonObject) -> JsonObject:
    """Respell drafts 4 to 7 as 2020-12. As in a request, null means absent."""
    node = {key: value for key, value in schema.items() if value is not None or key == "const"}
    if isinstance(node.get("items"), list):
        node["prefixItems"] = node.pop("items")
        if "additionalItems" in node:
            node["items"] = node["additionalItems"]
    for bound, exclusive in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
        if isinstance(node.get(exclusive), bool) and node.pop(exclusive) and bound in node:
            node[exclusive] = node.pop(bound)
    if node.get("nullable") is True and isinstance(node.get("type"), str) and node["type"] != "null":
        node["type"] = [node["type"], "null"]
    return node


def types_of(node: JsonObject) -> set[str]:
    """The types that the node's own keywords allow. A number may be an integer."""
    values = [node["const"]] if "const" in node else node.get("enum")
    declared = node.get("type", TYPES)
    types = {declared} if isinstance(declared, str) else set(declared)
    if "number" in types:
        types.add("integer")
    return types if values is None else types & {type_of(value) for value in values}


def type_of(value: Any) -> str:
    if isinstance(value, float):
        return "integer" if value.is_integer() else "number"
    names = {str: "string", int: "integer", bool: "boolean", dict: "object", list: "array"}
    return names.get(type(value), "null")
