"""What a request's tools ask of a reply."""

from typing import Any

from shared.errors import RelayError
from shared.protocol.job import Chat, JsonObject, Tool
from shared.schemas import enforceable
from worker.formats.prompt.deferred import known_tools

_CUSTOM = {
    "type": "object",
    "properties": {"input": {"type": "string"}},
    "required": ["input"],
    "additionalProperties": False,
}
_BY_NAME = ("properties", "patternProperties", "$defs", "definitions")
_INNER = ("items", "prefixItems", "additionalProperties")
_ALONGSIDE = ("anyOf", "oneOf", "allOf")
_MAX_DEPTH = 200


def callable_tools(chat: Chat) -> list[Tool]:
    allowed = chat.allowed_tools
    tools = [tool for tool in known_tools(chat) if allowed is None or tool.name in allowed]
    if chat.tool_choice == "required" and not tools:
        raise RelayError(400, "tool_choice requires a call, but no tool can be called.", param="tool_choice")
    return [] if chat.tool_choice == "none" else tools


def arguments_schema(tool: Tool) -> JsonObject:
    if tool.input_grammar:
        return _CUSTOM
    given = tool.parameters or {"properties": {}}
    schema = enforceable(given if tool.strict else _opened(given), param="tools", strict=tool.strict)
    declared = schema.get("type", "object")
    if "object" not in ([declared] if isinstance(declared, str) else declared):
        raise RelayError(400, f"The parameters of {tool.name} must describe an object.", param="tools")
    while schema.keys() == {"$ref", "$defs"}:
        schema = schema["$defs"][schema["$ref"].rpartition("/")[2]] | {"$defs": schema["$defs"]}
    return schema | {"type": "object"}


def _opened(schema: Any, depth: int = 0, *, nested: bool = False) -> Any:
    """Drop a nested object's empty `properties`, which is how many tools say "any keys".

    `enforceable` would close it. At the top it does mean that there are no arguments.
    """
    if isinstance(schema, list) and depth < _MAX_DEPTH:
        return [_opened(part, depth + 1, nested=nested) for part in schema]
    if not isinstance(schema, dict) or depth >= _MAX_DEPTH:
        return schema
    node = dict(schema)
    for key, value in schema.items():
        if key in _BY_NAME and isinstance(value, dict):
            node[key] = {name: _opened(part, depth + 1, nested=True) for name, part in value.items()}
        elif key in _INNER + _ALONGSIDE:
            node[key] = _opened(value, depth + 1, nested=nested or key in _INNER)
    if nested and node.get("properties") == {}:
        del node["properties"]
        node.setdefault("type", "object")
    return node
