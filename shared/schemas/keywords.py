"""What each JSON Schema keyword must look like, which drafts know it, and its older spellings."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

JsonObject = dict[str, Any]
"""As in the protocol, whose import would double the time and memory that the sandbox needs to start."""

TYPES = ("string", "number", "integer", "boolean", "null", "object", "array")
BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum")
COUNTS = (
    *("minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties"),
    *("minContains", "maxContains"),
)
DEPENDENCIES = ("dependencies", "dependentRequired", "dependentSchemas")
CONDITIONS = (
    *("not", "if", "then", "else", "contains", "unevaluatedItems", "unevaluatedProperties"),
    *DEPENDENCIES,
)
"""Keywords that are enforced by narrowing, which a tool that is not strict is spared."""

UNSUPPORTED = {
    "$dynamicRef": "Use $ref",
    "$recursiveRef": "Use $ref",
    "contentSchema": "Ask for the content as JSON, not in a string",
}
"""With what to do instead. A keyword that is neither here nor in SHAPES is an annotation."""

_FIRST_DRAFTS = {
    **dict.fromkeys(("allOf", "anyOf", "oneOf", "not", "multipleOf", "minProperties", "maxProperties"), 4),
    **dict.fromkeys(("const", "contains", "propertyNames"), 6),
    **dict.fromkeys(("if", "then", "else"), 7),
    **dict.fromkeys(("dependentRequired", "dependentSchemas", "minContains", "maxContains"), 2019),
}


class Shape(NamedTuple):
    name: str
    fits: Callable[[Any], bool]


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _is_count(value: Any) -> bool:
    return _is_number(value) and 0 <= value < 2**64 and value == int(value)


def _is_type(value: Any) -> bool:
    names = value if isinstance(value, list) else [value]
    return bool(names) and all(name in TYPES for name in names)


def _is_names(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(name, str) for name in value)


def _is_dependencies(value: Any) -> bool:
    return isinstance(value, dict) and all(_is_names(v) for v in value.values() if isinstance(v, list))


def _is(name: str, *kinds: type) -> Shape:
    return Shape(name, lambda value: isinstance(value, kinds))


_SCHEMA = _is("a schema", dict, bool)
_FILLED_LIST = Shape("a list that is not empty", lambda value: isinstance(value, list) and bool(value))
SHAPES: dict[str, Shape] = {
    **dict.fromkeys(BOUNDS, Shape("a number", _is_number)),
    **dict.fromkeys(COUNTS, Shape("an integer from 0 up", _is_count)),
    **dict.fromkeys(("$ref", "pattern", "format"), _is("a string", str)),
    **dict.fromkeys(("properties", "patternProperties"), _is("an object of schemas", dict)),
    **dict.fromkeys(("items", "additionalProperties", "propertyNames", *CONDITIONS), _SCHEMA),
    **dict.fromkeys(DEPENDENCIES, Shape("an object of schemas or of lists of names", _is_dependencies)),
    **dict.fromkeys(("anyOf", "oneOf", "allOf", "enum"), _FILLED_LIST),
    "prefixItems": _is("a list of schemas", list),
    "uniqueItems": _is("true or false", bool),
    "type": Shape(f"one or more of {', '.join(TYPES)}", _is_type),
    "const": Shape("any value", lambda _: True),
    "multipleOf": Shape("a number above 0", lambda value: _is_number(value) and 0 < value < 1e300),
    "required": Shape("a list of names", _is_names),
}


def draft_of(schema: Any) -> int | None:
    """The draft that `$schema` names: 3 to 7, 2019 or 2020."""
    uri = schema.get("$schema") if isinstance(schema, dict) else None
    found = (
        re.search(r"json-schema\.org/draft(?:-0|/)([3467]|2019|2020)", uri) if isinstance(uri, str) else None
    )
    return int(found[1]) if found else None


def unknown_to(draft: int | None) -> frozenset[str]:
    """The keywords that a validator of this draft ignores. With no draft, that of any recent one may."""
    newer = {keyword for keyword, first in _FIRST_DRAFTS.items() if draft and draft < first}
    return frozenset(newer if draft and draft <= 7 else newer | {"dependencies"})


def modernize(schema: JsonObject, draft: int | None, *, nullable: bool) -> JsonObject:
    """Respell drafts 3 to 7 as 2020-12. As in a request, null means absent."""
    node = {key: value for key, value in schema.items() if value is not None or key == "const"}
    if isinstance(node.get("items"), list):
        node["prefixItems"] = node.pop("items")
        if "additionalItems" in node:
            node["items"] = node["additionalItems"]
    for bound, exclusive in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
        if isinstance(node.get(exclusive), bool) and node.pop(exclusive) and bound in node:
            node[exclusive] = node.pop(bound)
    if nullable and node.get("nullable") is True and isinstance(node.get("type"), str):
        node["type"] = [node["type"], "null"]
    _modernize_draft_3(node, draft)
    return node


def _modernize_draft_3(node: JsonObject, draft: int | None) -> None:
    """Its `required: true` and its type `any` live on in schemas of every draft."""
    if node.get("type") == "any":
        del node["type"]
    if isinstance(node.get("required"), bool):
        del node["required"]
    if isinstance(node.get("properties"), dict) and _is_names(node.get("required", [])):
        members = node["properties"].items()
        if names := [
            name for name, part in members if isinstance(part, dict) and part.get("required") is True
        ]:
            node["required"] = [*node.get("required", []), *names]
    if draft != 3:
        return
    if "divisibleBy" in node:
        node["multipleOf"] = node["divisibleBy"]
    if bases := node.get("extends"):
        node["allOf"] = bases if isinstance(bases, list) else [bases]
    if "disallow" in node:
        node["not"] = {"type": node["disallow"]}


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
