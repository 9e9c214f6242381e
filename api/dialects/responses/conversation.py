"""From items to the messages that they make."""

from itertools import groupby

from api.dialects.common.request.content import system_text
from api.dialects.common.request.custom_tools import as_arguments
from api.dialects.common.request.media import Media
from api.dialects.common.request.tools import Toolbox, as_json_text
from api.dialects.responses.items import CALLS, PICTURE, RESULTS, role_of
from api.dialects.responses.tools import SEARCH
from api.http.json import Json
from shared.protocol.job import Message, ToolCall

# A search that OpenAI ran has no call id, and its output follows it at once.
_HOSTED_CALL_ID = "call_tool_search"


def to_messages(
    items: list[Json], toolbox: Toolbox, loads: dict[int, list[str]], media: Media
) -> list[Message]:
    """`loads` has, by an item's index, the tools that it loads."""
    messages: list[Message] = []
    for is_turn, group in groupby(enumerate(items), key=lambda pair: _is_assistants(pair[1])):
        if is_turn:
            messages.append(_turn([item for _, item in group], toolbox))
        else:
            messages += [
                _message(item, loads.get(index, []), toolbox, media)
                for index, item in group
                if item["type"] != "additional_tools" or index in loads
            ]
    return media.placed(messages)


def _is_assistants(item: Json) -> bool:
    return role_of(item["type"], item.get("role")) == "assistant"


def _turn(items: list[Json], toolbox: Toolbox) -> Message:
    """One turn of the model comes as several items."""

    def of(*kinds: str) -> list[Json]:
        return [item for item in items if item["type"] in kinds]

    return Message(
        role="assistant",
        reasoning="\n\n".join(_text(item["content"] or item["summary"]) for item in of("reasoning")),
        content="\n\n".join(_text(item["content"]) for item in of("message")),
        calls=[_call(item, toolbox) for item in of(*CALLS)],
    )


def _call(item: Json, toolbox: Toolbox) -> ToolCall:
    name = toolbox.name_of(item.get("name", SEARCH), item.get("namespace", ""))
    arguments = as_arguments(item["input"]) if "input" in item else as_json_text(item["arguments"])
    return ToolCall(id=item["call_id"] or _HOSTED_CALL_ID, name=name, arguments=arguments)


def _message(item: Json, loaded: list[str], toolbox: Toolbox, media: Media) -> Message:
    news = f"Loaded the tools: {', '.join(loaded)}." if loaded else "No tools were found."
    deferred = toolbox.deferred_among(loaded)
    if item["type"] in RESULTS and "name" in item:
        name = toolbox.name_of(item["name"], item.get("namespace", ""))
        return Message(role="tool", content="\n".join(_shown(item["output"], media)), name=name)
    if item["type"] in RESULTS:
        call_id = item["call_id"] or _HOSTED_CALL_ID
        output = "\n".join(_shown(item.get("output", news), media))
        return Message(role="tool", content=output, call_id=call_id, loads_tools=deferred)
    if item["type"] == "additional_tools":
        return Message(role="system", content=news, loads_tools=deferred)
    if item["role"] == "user":
        return Message(role="user", content="\n".join(_shown(item["content"], media)))
    return Message(role="system", content=system_text(_shown(item["content"], media)))


def _shown(content: str | list[Json], media: Media) -> list[str]:
    if isinstance(content, str):
        return [content]
    return [media.mark(part["digest"]) if part["type"] == PICTURE else part["text"] for part in content]


def _text(parts: list[Json]) -> str:
    return "\n".join(part["text"] for part in parts)
