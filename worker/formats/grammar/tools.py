"""What a request's tools ask of a reply."""

from shared.errors import RelayError
from shared.protocol.job import CUSTOM_TOOL_PARAMETERS, Chat, JsonObject, Tool
from shared.schemas import enforceable
from worker.formats.prompt.deferred import known_tools


def callable_tools(chat: Chat) -> list[Tool]:
    allowed = chat.allowed_tools
    tools = [tool for tool in known_tools(chat) if allowed is None or tool.name in allowed]
    if chat.tool_choice == "required" and not tools:
        raise RelayError(400, "tool_choice requires a call, but no tool can be called.", param="tool_choice")
    return [] if chat.tool_choice == "none" else tools


def arguments_schema(tool: Tool) -> JsonObject:
    if tool.input_grammar:
        return CUSTOM_TOOL_PARAMETERS
    given = tool.parameters or {"properties": {}}
    schema = enforceable(given, param="tools", strict=tool.strict)
    declared = schema.get("type", "object")
    if "object" not in ([declared] if isinstance(declared, str) else declared):
        raise RelayError(400, f"The parameters of {tool.name} must describe an object.", param="tools")
    while schema.keys() == {"$ref", "$defs"}:
        schema = schema["$defs"][schema["$ref"].rpartition("/")[2]] | {"$defs": schema["$defs"]}
    return schema | {"type": "object"}
