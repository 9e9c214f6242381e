"""Tools and schemas, checked alike whichever dialect declares them."""

import asyncio
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from api.dialects.common.fields import ToolName
from api.http.body import Fields
from api.http.errors import refuse
from shared.protocol.job import Chat, JsonObject, Tool
from shared.schemas import check_schema


class Function(Fields):
    name: ToolName
    description: str = ""
    parameters: JsonObject = {}
    strict: bool = False


def to_tools(functions: list[Function], param: str = "tools") -> list[Tool]:
    for name, count in Counter(function.name for function in functions).items():
        if count > 1:
            raise refuse(param, f"the name {name!r} is used twice")
    return [
        Tool(
            name=function.name,
            description=function.description,
            parameters=function.parameters or {"type": "object", "properties": {}},
            strict=function.strict,
        )
        for function in functions
    ]


def described(schema: JsonObject, description: str) -> JsonObject:
    """The model is shown only the schema, so a format's description goes into it."""
    own = schema.get("description")
    if not description or description == own:
        return schema
    rest = {key: value for key, value in schema.items() if key != "description"}
    return {"description": f"{description}\n{own}" if own else description} | rest


@dataclass(frozen=True)
class ToolPolicy:
    mode: Literal["auto", "none", "required"]
    allowed: list[str] | None = None
    is_single_call: bool = False


def tool_policy(
    kind: str,
    tools: list[Tool],
    *,
    name: str = "",
    allowed: Sequence[str] = (),
    allowed_mode: Literal["auto", "required"] = "auto",
    param: str = "tool_choice",
) -> ToolPolicy:
    """Translate a tool choice. `kind` is OpenAI's type: function takes `name`, allowed_tools `allowed`."""
    match kind:
        case "auto":
            return ToolPolicy("auto")
        case "none":
            return ToolPolicy("none")
        case "function":
            policy = ToolPolicy("required", [name], is_single_call=True)
        case "allowed_tools":
            policy = ToolPolicy(allowed_mode, list(allowed))
        case _:
            policy = ToolPolicy("required")
    if not tools:
        raise refuse(param, "asks for a call, but no tools are declared")
    declared = {tool.name for tool in tools}
    for wanted in policy.allowed or []:
        if wanted not in declared:
            raise refuse(param, f"names {wanted[:128]!r}, which is not among the tools")
    return policy


async def check_schemas(chat: Chat, *, answer_param: str, tool_param: str) -> None:
    """Refuse what cannot be enforced before it is queued. `tool_param` has a {} for the tool's index."""

    def check() -> None:
        if chat.answer_schema is not None:
            check_schema(chat.answer_schema, param=answer_param, strict=True)
        for index, tool in enumerate(chat.tools):
            check_schema(tool.parameters, param=tool_param.format(index), strict=tool.strict)

    if chat.tools or chat.answer_schema is not None:
        await asyncio.to_thread(check)
