"""The tools of a Responses request: those in `tools`, and those that items bring."""

from api.dialects.common.request.custom_tools import InputGrammar, custom_tool
from api.dialects.common.request.tools import CallKind, Toolbox, ToolPolicy, function_tool
from api.dialects.responses.request import NamedTool, ResponsesRequest, ResponsesTool, ToolChoice
from api.http.json import Json

SEARCH = "tool_search"

_SEARCH_DESCRIPTION = "Searches for more tools, and loads those that it finds."
_SEARCH_PARAMETERS = {"type": "object", "properties": {"query": {"type": "string"}}, "required": ["query"]}


def declare_tools(request: ResponsesRequest, items: list[Json], toolbox: Toolbox) -> dict[int, list[str]]:
    """Returns, by an item's index, the names of the tools that it loads."""
    for index, tool in enumerate(request.tools):
        _declare(tool, f"tools[{index}]", toolbox)
    loads: dict[int, list[str]] = {}
    has_begun = False
    for index, item in enumerate(items):
        # Before the conversation begins, additional_tools is only another place for `tools`.
        has_begun = has_begun or item.get("role") not in ("system", "developer")
        for n, tool in enumerate(map(ResponsesTool.model_validate, item.get("tools", []))):
            names = _declare(tool, f"input[{index}].tools[{n}]", toolbox, is_late=has_begun)
            if has_begun:
                loads.setdefault(index, []).extend(names)
    loaded = {name for names in loads.values() for name in names}
    can_search = any(form.kind == SEARCH for form in toolbox.forms.values())
    needed = _named(request.tool_choice, toolbox) if can_search else list(toolbox.forms)
    toolbox.show([name for name in needed if name not in loaded])
    return loads


def _declare(
    tool: ResponsesTool, place: str, toolbox: Toolbox, *, is_late: bool = False, namespace: str = ""
) -> list[str]:
    if tool.type == "namespace":
        # The model has no place for a namespace's description but in one of its tools.
        members = list(tool.tools)
        if members and tool.description:
            both = f"{members[0].description}\n\nAbout {tool.name}: {tool.description}".lstrip()
            members[0] = members[0].model_copy(update={"description": both})
        return [
            name
            for index, member in enumerate(members)
            for name in _declare(
                member, f"{place}.tools[{index}]", toolbox, is_late=is_late, namespace=tool.name
            )
        ]
    kind: CallKind
    if tool.type == "function":
        kind, declared = (
            "function",
            function_tool(tool.name, tool.description, tool.parameters, strict=tool.strict),
        )
    elif tool.type == "custom":
        form = tool.format
        grammar = (
            InputGrammar(syntax=form.syntax, definition=form.definition) if form.type == "grammar" else None
        )
        kind, declared = "custom", custom_tool(tool.name, tool.description, grammar)
    elif tool.type == SEARCH and tool.execution == "client":
        description, parameters = (
            tool.description or _SEARCH_DESCRIPTION,
            tool.parameters or _SEARCH_PARAMETERS,
        )
        kind, declared = "tool_search", function_tool(SEARCH, description, parameters, strict=False)
    else:
        toolbox.leave_out(tool.type, place)
        return []
    name = toolbox.add(
        declared,
        f"{place}.parameters",
        kind=kind,
        namespace=namespace,
        deferred=tool.defer_loading or is_late,
        may_repeat=place.startswith("input"),
    )
    return [name]


def tool_policy(choice: ToolChoice, toolbox: Toolbox) -> ToolPolicy:
    allowed = [name for tool in choice.tools if not tool.is_foreign for name in _named(tool, toolbox)]
    return toolbox.policy(
        choice.type, name=_named(choice, toolbox)[0], allowed=allowed, allowed_mode=choice.mode
    )


def _named(choice: ToolChoice | NamedTool, toolbox: Toolbox) -> list[str]:
    """A name without its namespace will do, if only one tool has it."""
    forms = toolbox.forms.items()
    if choice.type == "namespace":
        return [name for name, form in forms if form.namespace == choice.name] or [choice.name]
    wanted = SEARCH if choice.type == SEARCH else choice.name
    matches = [
        name for name, form in forms if form.name == wanted and choice.namespace in ("", form.namespace)
    ]
    return matches if len(matches) == 1 else [toolbox.name_of(wanted, choice.namespace)]
