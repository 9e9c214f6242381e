"""Items as they are stored and listed."""

import re

from api.dialects.common.request.media import Media
from api.dialects.common.request.tools import as_json_text
from api.dialects.responses.request import Item, Part
from api.http.json import Json

PICTURE = "input_image"
CALLS = ("function_call", "custom_tool_call", "tool_search_call")
RESULTS = ("function_call_output", "custom_tool_call_output", "tool_search_output")

_PREFIXES = {
    "message": "msg",
    "reasoning": "rs",
    "function_call": "fc",
    "function_call_output": "fco",
    "custom_tool_call": "ctc",
    "custom_tool_call_output": "ctco",
    "tool_search_call": "tsc",
    "tool_search_output": "tso",
    "additional_tools": "at",
}
_OUR_ID = re.compile(r"[a-z]+_(?P<job>[0-9a-f]{32})(?P<side>[io])[0-9]{1,5}")


def item_id(kind: str, job_id: str, index: int, *, is_input: bool = False) -> str:
    """The id names the response that holds the item, so a reference is resolved without an index."""
    return f"{_PREFIXES[kind]}_{job_id}{'i' if is_input else 'o'}{index}"


def locate(item: str) -> tuple[str, bool] | None:
    """The job of the response that holds an item, and whether it is among its input."""
    match = _OUR_ID.fullmatch(item)
    return (match["job"], match["side"] == "i") if match else None


def listed(item: Item, media: Media, refused_as: str | None) -> Json:
    """In the shape of a reply's items, so that earlier output and new input can be read alike."""

    def parts(given: list[Part], kind: str) -> list[Json]:
        return _parts(given, kind, media, refused_as)

    head = {"id": item.id, "type": item.type, "status": "completed"}
    call = {**head, "call_id": item.call_id}
    name = {"name": item.name} | ({"namespace": item.namespace} if item.namespace else {})
    tools = [tool.echoed() for tool in item.tools]
    match item.type:
        case "function_call":
            return {**call, **name, "arguments": as_json_text(item.arguments)}
        case "custom_tool_call":
            return {**call, **name, "input": item.input}
        case "tool_search_call":
            return {**call, "execution": item.execution, "arguments": item.arguments}
        case "function_call_output" | "custom_tool_call_output":
            source = {} if item.call_id else name
            return {**call, **source, "output": _output(_parts(item.output, "input_text", media, None))}
        case "agent_message":
            lead = {"type": "input_text", "text": f"Message from the agent {item.author}:"}
            content = [lead, *_parts(item.content, "input_text", media, None)]
            return {**head, "type": "message", "role": "user", "content": content}
        case "tool_search_output":
            return {**call, "execution": item.execution, "tools": tools}
        case "additional_tools":
            return {**head, "role": "developer", "tools": tools}
        case "reasoning":
            content, summary = parts(item.content, "reasoning_text"), parts(item.summary, "summary_text")
            return {**head, "content": content, "summary": summary}
    if item.role == "assistant":
        bare: Json = {"annotations": [], "logprobs": []}
        return {
            **head,
            "role": item.role,
            "content": [part | bare for part in parts(item.content, "output_text")],
        }
    return {**head, "role": item.role, "content": parts(item.content, "input_text")}


def with_ids(items: list[Json], job_id: str) -> list[Json]:
    """Pages of a listing are cut at ids, so each item needs one that no other has."""
    result: dict[str, Json] = {}
    for index, item in enumerate(items):
        is_usable = item["id"] and item["id"] not in result
        own = item["id"] if is_usable else item_id(item["type"], job_id, index, is_input=True)
        result[own] = item | {"id": own}
    return list(result.values())


def role_of(kind: str, role: str | None) -> str:
    """The role of the message that an item is part of."""
    if kind in RESULTS:
        return "tool"
    if kind == "message":
        return role if role in ("user", "assistant") else "system"
    return {"additional_tools": "system", "agent_message": "user"}.get(kind, "assistant")


def _parts(parts: list[Part], kind: str, media: Media, refused_as: str | None) -> list[Json]:
    """Texts as parts of this kind. A picture is only named, so that no turn stores it again."""
    listed: list[Json] = []
    for index, part in enumerate(parts):
        place = refused_as and f"{refused_as}.content[{index}]"
        if part.picture and kind == "input_text" and media.sees:
            digest = media.take(part.type, part.picture, place)
            listed.append(
                {"type": PICTURE, "detail": "auto", "file_id": part.file_id or None, "digest": digest}
            )
        elif part.is_media:
            listed.append({"type": kind, "text": media.note(part.type, place)})
        else:
            listed.append({"type": kind, "text": part.text or part.refusal or part.encrypted_content})
    return listed


def _output(parts: list[Json]) -> str | list[Json]:
    return parts if has_picture(parts) else "\n".join(part["text"] for part in parts)


def has_picture(content: str | list[Json]) -> bool:
    return isinstance(content, list) and any(part["type"] == PICTURE for part in content)
