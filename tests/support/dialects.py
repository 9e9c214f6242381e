"""Strict readings of Responses and Messages streams: each checks the order of events and adds them up."""

import json
import re

import jsonschema
from pydantic_core import from_json

from tests.support.chat import SCRIPTED
from tests.support.vocabulary import CHATML

RESPONSES, MESSAGES, COMPLETIONS = "/v1/responses", "/v1/messages", "/v1/completions"
THINKING = "{# <think> #}" + CHATML


def respond(content="Hello", **fields):
    return {"model": SCRIPTED, "input": content, "seed": 1, **fields}


def message(text="Hello", **fields):
    return {
        "model": SCRIPTED,
        "messages": [{"role": "user", "content": text}],
        "max_tokens": 400,
        "seed": 1,
        **fields,
    }


def text_of(response):
    return "".join(
        part["text"] for item in response["output"] if item["type"] == "message" for part in item["content"]
    )


def anonymous(body):
    """Without what differs between two runs of one request."""
    body = {name: value for name, value in body.items() if name not in ("created", "created_at", "timings")}
    return json.loads(re.sub(r"(?<=[_-])[0-9a-f]{24,32}|(?<=cached_tokens\": )\d+", "0", json.dumps(body)))


def validator(reference, shape):
    shapes = json.loads((reference / "contract/openai-schemas.json").read_text())["$defs"]
    return jsonschema.Draft202012Validator({"$ref": f"#/$defs/{shape}", "$defs": shapes})


def events_in(text):
    events = []
    for frame in text.split("\n\n"):
        fields = dict(line.split(": ", 1) for line in frame.split("\n") if line and not line.startswith(":"))
        if fields and fields["data"] != "[DONE]":
            events.append(json.loads(fields["data"]))
            assert fields.get("event") == events[-1].get("type")
    return events


async def stream(client, path, body):
    response = await client.post(path, json={**body, "stream": True})
    assert response.status_code == 200, response.text
    return events_in(response.text)


async def first_events(client, method, path, count, **options):
    """Read some events, and leave."""
    events = []
    async with client.stream(method, path, **options) as response:
        async for line in response.aiter_lines():
            if line.startswith("data: "):
                events.append(json.loads(line.removeprefix("data: ")))
            if len(events) == count:
                return events
    raise AssertionError(f"the stream ended early: {events}")


def add_up_response(events):
    """Returns the last event's response, having built the same output from the deltas alone."""
    assert [event["sequence_number"] for event in events] == list(range(len(events)))
    assert events[0]["type"] == "response.created" and events[0]["response"]["output"] == []
    output, item = [], None
    for event in json.loads(json.dumps(events)):
        kind, _, action = event["type"].removeprefix("response.").partition(".")
        if (kind, action) == ("output_item", "added"):
            assert item is None and event["output_index"] == len(output)
            item = event["item"]
        elif kind == "output_item":
            assert event["item"] == item | {"status": event["item"]["status"]}
            output.append(event["item"])
            item = None
        elif action:
            assert (event["item_id"], event["output_index"]) == (item["id"], len(output))
            _add_to_item(item, kind, action, event)
    assert item is None and events[-1]["type"] in ("response.completed", "response.incomplete"), events[-1]
    assert events[-1]["response"]["output"] == output
    return events[-1]["response"]


def _add_to_item(item, kind, action, event):
    parts = item.get("summary" if "summary" in kind else "content")
    if action == "added":
        parts.append(event["part"])
    elif kind.endswith("_part"):
        assert parts == [event["part"]]
    else:
        target, field = (item, "arguments") if parts is None else (parts[0], "text")
        if action == "done":
            assert (target[field], target.get("logprobs")) == (event[field], event.get("logprobs"))
        else:
            target[field] += event["delta"]
            target.get("logprobs", []).extend(event.get("logprobs", []))


def add_up_message(events):
    first, *middle, ending, last = [event for event in events if event["type"] != "ping"]
    assert [e["type"] for e in (first, ending, last)] == ["message_start", "message_delta", "message_stop"]
    content, block = [], None
    for event in middle:
        assert event["index"] == len(content)
        assert (block is None) == (event["type"] == "content_block_start")
        if block is None:
            block = dict(event["content_block"])
        elif event["type"] == "content_block_delta":
            (field,) = event["delta"].keys() - {"type"}
            block[field] = block.get(field, "") + event["delta"][field]
        else:
            if "partial_json" in block:
                block["input"] = from_json(block.pop("partial_json"), allow_partial=True)
            content.append(block)
            block = None
    assert block is None
    return first["message"] | ending["delta"] | {"content": content, "usage": ending["usage"]}


def add_up_completion(chunks):
    choices = {}
    for part in (part for chunk in chunks for part in chunk["choices"]):
        choice = choices.setdefault(
            part["index"], {**part, "text": "", "logprobs": None, "finish_reason": None}
        )
        assert choice["finish_reason"] is None, "a choice goes on after its end"
        choice["text"] += part["text"]
        choice["finish_reason"] = part["finish_reason"]
        if part["logprobs"]:
            before = choice["logprobs"] or {}
            choice["logprobs"] = {
                name: before.get(name, []) + more for name, more in part["logprobs"].items()
            }
    return chunks[-1] | {"choices": [choices[index] for index in range(len(choices))]}
