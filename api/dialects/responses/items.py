"""Items as they are stored and listed."""

import json
import re

from api.dialects.common.content import note_for
from api.dialects.responses.request import Item, Part
from api.http.ignored import Ignored
from api.http.json import Json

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


def listed(item: Item, ignored: Ignored, refused_as: str | None) -> Json:
    """In the shape of a reply's items, so that earlier output and new input can be read alike."""

    def parts(given: list[Part], kind: str) -> list[Json]:
        return [{"type": kind, "text": text} for text in _texts(given, ignored, refused_as)]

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
            return {**call, **source, "output": "\n".join(_texts(item.output, ignored, None))}
        case "agent_message":
            texts = [f"Message from the agent {item.author}:", *_texts(item.content, ignored, None)]
            content = [{"type": "input_text", "text": text} for text in texts]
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


def as_json_text(arguments: str | Json) -> str:
    return arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)


def _texts(parts: list[Part], ignored: Ignored, refused_as: str | None) -> list[str]:
    return [
        note_for(part, ignored, refused_as and f"{refused_as}.content[{index}]")
        if part.is_foreign
        else part.text or part.refusal or part.encrypted_content
        for index, part in enumerate(parts)
    ]
