"""Tools and schemas, checked alike whichever dialect declares them."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from api.dialects.common.request.constraints import Constraint, DeclaredSchema
from api.dialects.common.request.fields import MAX_TOOLS, ToolName
from api.http.errors import refuse
from api.http.ignored import Ignored, plain_name
from api.http.request_model import Fields
from shared.protocol.job import JsonObject, Tool

CallKind = Literal["function", "custom", "tool_search"]

_DEFAULT_NAMESPACE = "functions"


class Function(Fields):
    name: ToolName
    description: str = ""
    parameters: JsonObject = {}
    strict: bool = False


def function_tool(name: str, description: str, parameters: JsonObject, *, strict: bool) -> Tool:
    parameters = parameters or {"type": "object", "properties": {}}
    return Tool(name=name, description=description, parameters=parameters, strict=strict)


def as_json_text(arguments: str | JsonObject) -> str:
    """A job holds a call's arguments as text, and many clients send them as an object."""
    return json.dumps(arguments, ensure_ascii=False) if isinstance(arguments, dict) else arguments


class CallForm(NamedTuple):
    """How the client knows a tool. To the model, each is a function with a name of its own."""

    kind: CallKind
    name: str
    namespace: str = ""


@dataclass(frozen=True)
class ToolPolicy:
    mode: Literal["auto", "none", "required"]
    allowed: list[str] | None = None
    is_single_call: bool = False


class Toolbox:
    """One request's tools, from wherever in it they are declared."""

    def __init__(self, ignored: Ignored) -> None:
        self.ignored = ignored
        self.forms: dict[str, CallForm] = {}
        """By the name that the model sees, like `_tools` and `_schema_params`."""
        self._tools: dict[str, Tool] = {}
        self._schema_params: dict[str, str] = {}
        self._names: dict[tuple[str, str], str] = {}
        self._hosted: dict[str, str] = {}

    @property
    def tools(self) -> list[Tool]:
        return list(self._tools.values())

    def add(
        self,
        tool: Tool,
        schema_param: str,
        *,
        kind: CallKind = "function",
        namespace: str = "",
        deferred: bool = False,
        may_repeat: bool = False,
    ) -> str:
        """Returns the name that the model sees. A repeated tool keeps its place, with the new definition."""
        name = self._names.get((namespace, tool.name))
        if name is None:
            name = _flat_name(tool.name, namespace)
            while name in self._tools:
                name += "_"
        elif may_repeat:
            deferred = self._tools[name].deferred
        else:
            raise refuse(schema_param.partition("[")[0], f"the name {tool.name!r} is used twice")
        self._names[namespace, tool.name] = name
        self._tools[name] = tool.model_copy(update={"name": name, "deferred": deferred})
        self._schema_params[name] = schema_param
        self.forms[name] = CallForm(kind, tool.name, namespace)
        if len(self._tools) > MAX_TOOLS:
            raise refuse("tools", f"there must not be more than {MAX_TOOLS}, wherever they are declared")
        return name

    def leave_out(self, kind: str, param: str) -> None:
        """For a hosted tool: one that the provider would run or define."""
        self._hosted[param] = kind
        self.ignored.add(kind)

    def name_of(self, name: str, namespace: str = "") -> str:
        return self._names.get((namespace, name)) or _flat_name(name, namespace)

    def deferred_among(self, names: Sequence[str]) -> list[str]:
        return [name for name in dict.fromkeys(names) if name in self._tools and self._tools[name].deferred]

    def show(self, names: Sequence[str]) -> None:
        """For deferred tools that are needed, and that nothing will load."""
        for name in self.deferred_among(names):
            self._tools[name] = self._tools[name].model_copy(update={"deferred": False})

    def policy(
        self,
        kind: str,
        *,
        name: str = "",
        allowed: Sequence[str] = (),
        allowed_mode: Literal["auto", "required"] = "auto",
        param: str = "tool_choice",
    ) -> ToolPolicy:
        """Translate a tool choice, once all tools are added. `kind` is OpenAI's type."""
        if self._hosted and not self._tools:
            place, hosted = next(iter(self._hosted.items()))
            raise refuse(f"{place}.type", f"{plain_name(hosted)} is a hosted tool, and this server has none")
        match kind:
            case "auto":
                return ToolPolicy("auto")
            case "none":
                return ToolPolicy("none")
            case "allowed_tools":
                policy = ToolPolicy(allowed_mode, list(allowed))
            case "required":
                policy = ToolPolicy("required")
            case _:
                policy = ToolPolicy("required", [name], is_single_call=True)
        if not self._tools:
            raise refuse(param, "asks for a call, but no tools are declared")
        if policy.allowed == []:
            raise refuse(param, "allows only hosted tools, and this server has none")
        for wanted in policy.allowed or []:
            if wanted not in self._tools:
                reason = (
                    "is a hosted tool, or not among the tools" if self._hosted else "is not among the tools"
                )
                raise refuse(param, f"names {wanted[:128]!r}, which {reason}")
        return policy

    def schemas(self, constraint: Constraint) -> list[DeclaredSchema]:
        """The answer's and the tools', each with the field that holds it."""
        params = self._schema_params
        return constraint.schemas + [
            DeclaredSchema(tool.parameters, params[tool.name], tool.strict) for tool in self.tools
        ]


def _flat_name(name: str, namespace: str) -> str:
    if namespace in ("", _DEFAULT_NAMESPACE):
        return name
    return f"{namespace.removesuffix('__')}__{name}"


def described(schema: JsonObject, description: str) -> JsonObject:
    """The model is shown only the schema, so a format's description goes into it."""
    own = schema.get("description")
    if not description or description == own:
        return schema
    rest = {key: value for key, value in schema.items() if key != "description"}
    return {"description": f"{description}\n{own}" if own else description} | rest
