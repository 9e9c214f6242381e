"""Items as they are stored and listed, and the conversation that they make."""

import re
from itertools import groupby

from api.dialects.responses.request import Item, Part
from api.http.json import Json
from shared.protocol.job import Message, ToolCall

_PREFIXES = {"message": "msg", "reasoning": "rs", "function_call": "fc", "function_call_output": "fco"}
_OUR_ID = re.compile(r"[a-z]+_(?P<job>[0-9a-f]{32})(?P<side>[io])[0-9]{1,5}")


def item_id(kind: str, job_id: str, index: int, *, is_input: bool = False) -> str:
    """The id names the response that holds the item, so a reference is resolved without an index."""
    return f"{_PREFIXES[kind]}_{job_id}{'i' if is_input else 'o'}{index}"


def locate(item: str) -> tuple[str, bool] | None:
    """The job of the response that holds an item, and whether it is among its input."""
    match = _OUR_ID.fullmatch(item)
    return (match["job"], match["side"] == "i") if match else None


def listed(item: Item) -> Json:
    """In the shape of a reply's items, so that earlier output and new input can be read alike."""
    head = {"id": item.id, "type": item.type, "status": "completed"}
    match item.type:
        case "function_call":
            return {**head, "call_id": item.call_id, "name": item.name, "arguments": item.arguments}
        case "function_call_output":
            return {**head, "call_id": item.call_id, "output": "\n".join(_texts(item.output))}
        case "reasoning":
            content, summary = _parts(item.content, "reasoning_text"), _parts(item.summary, "summary_text")
            return {**head, "content": content, "summary": summary}
    if item.role == "assistant":
        bare: Json = {"annotations": [], "logprobs": []}
        parts = [part | bare for part in _parts(item.content, "output_text")]
        return {**head, "role": item.role, "content": parts}
    return {**head, "role": item.role, "content": _parts(item.content, "input_text")}


def with_ids(items: list[Json], job_id: str) -> list[Json]:
    """Pages of a listing are cut at ids, so each item needs one that no other has."""
    result: dict[str, Json] = {}
    for index, item in enumerate(items):
        is_usable = item["id"] and item["id"] not in result
        own = item["id"] if is_usable else item_id(item["type"], job_id, index, is_input=True)
        result[own] = item | {"id": own}
    return list(result.values())


def to_messages(items: list[Json]) -> list[Message]:
    messages: list[Message] = []
    for is_turn, group in groupby(items, key=_is_assistants):
        run = list(group)
        messages += [_turn(run)] if is_turn else map(_message, run)
    return messages


def _is_assistants(item: Json) -> bool:
    return item["type"] in ("reasoning", "function_call") or item.get("role") == "assistant"


def _turn(items: list[Json]) -> Message:
    """One turn of the model comes as several items."""

    def of(kind: str) -> list[Json]:
        return [item for item in items if item["type"] == kind]

    return Message(
        role="assistant",
        reasoning="\n\n".join(_text(item["content"] or item["summary"]) for item in of("reasoning")),
        content="\n\n".join(_text(item["content"]) for item in of("message")),
        calls=[
            ToolCall(id=c["call_id"], name=c["name"], arguments=c["arguments"]) for c in of("function_call")
        ],
    )


def _message(item: Json) -> Message:
    if item["type"] == "function_call_output":
        return Message(role="tool", content=item["output"], call_id=item["call_id"])
    return Message(role="user" if item["role"] == "user" else "system", content=_text(item["content"]))


def _text(parts: list[Json]) -> str:
    return "\n".join(part["text"] for part in parts)


def _texts(parts: list[Part]) -> list[str]:
    return [part.text or part.refusal for part in parts]


def _parts(parts: list[Part], kind: str) -> list[Json]:
    return [{"type": kind, "text": text} for text in _texts(parts)]
