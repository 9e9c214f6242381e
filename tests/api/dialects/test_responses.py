import json

import jsonschema
import pytest

from api.dialects.common.request.origin import Origin
from api.dialects.responses.request import ResponsesRequest
from api.dialects.responses.translate import translate
from shared.protocol.job import Message, ToolCall
from tests.support.chat import LONG_SCHEMA, ask, whole
from tests.support.dialects import (
    RESPONSES,
    THINKING,
    add_up_response,
    anonymous,
    respond,
    stream,
    text_of,
    validator,
)

TELL = {"type": "function", "name": "tell", "parameters": LONG_SCHEMA}
TALLY = {"type": "function", "name": "tally"}
CALL = '<tool_call>\n{"name": "tally", "arguments": {}}\n</tool_call>'
FORMAT = {"format": {"type": "json_schema", "name": "out", "schema": LONG_SCHEMA}}
ALLOWED = {"type": "allowed_tools", "mode": "required", "tools": [TALLY]}

# Each with the types of the items that it must yield.
REQUESTS = {
    "text": (respond("say 🦩 鱻 é", instructions="Be brief.", metadata={"a": "b"}), ["message"]),
    "cut text": (respond("say abcdef", max_output_tokens=3), ["message"]),
    "stopped at once": (respond("say abc", stop="a"), ["message"]),
    "logprobs": (respond("say né", top_logprobs=2), ["message"]),
    "schema": (respond(text=FORMAT), ["message"]),
    "named call": (
        respond(tools=[TALLY, TELL], tool_choice={"type": "function", "name": "tell"}),
        ["function_call"],
    ),
    "allowed call": (
        respond(tools=[TALLY, TELL], tool_choice=ALLOWED, parallel_tool_calls=False),
        ["function_call"],
    ),
    "cut call": (
        respond(tools=[TELL], tool_choice="required", max_output_tokens=70, reasoning={"effort": "none"}),
        ["function_call"],
    ),
    "all parts": (
        respond(f"say <think>Hm.</think>Wait.\n{CALL}\n{CALL}", tools=[TALLY]),
        ["reasoning", "message", "function_call", "function_call"],
    ),
    "summary": (respond("say <think>Hm.</think>Hi", reasoning={"summary": "auto"}), ["reasoning", "message"]),
    "cut reasoning": (respond("say <think>Hm, hm, hm.", max_output_tokens=12), ["reasoning"]),
}


@pytest.fixture
async def client(stack):
    await stack.worker(template=THINKING)
    return await stack.api()


async def test_the_stream_adds_up_to_the_whole_reply(client):
    for name, (body, kinds) in REQUESTS.items():
        reply = (await client.post(RESPONSES, json=body)).json()
        assert [item["type"] for item in reply["output"]] == kinds, name
        assert (
            reply["status"]
            == reply["output"][-1]["status"]
            == ("incomplete" if "cut" in name else "completed")
        )
        assert anonymous(add_up_response(await stream(client, RESPONSES, body))) == anonymous(reply), name


async def test_replies_and_events_have_the_published_shapes(client, reference):
    shape = validator(reference, "ResponseStreamEvent")
    bodies = [body for body, _ in REQUESTS.values()]
    for body in [*bodies, respond("say Hi", background=True), respond("x" * 5000, background=True)]:
        events = await stream(client, RESPONSES, body)
        for event in {event["type"]: event for event in events}.values():
            shape.validate(event)
    assert [event["type"] for event in events[-2:]] == ["error", "response.failed"]


async def test_a_request_is_answered_as_the_same_chat(client):
    reply = (await client.post(RESPONSES, json=respond(max_output_tokens=30, temperature=0.7))).json()
    chat = await whole(client, ask(max_tokens=30, temperature=0.7))
    assert (text_of(reply), (reply["usage"]["input_tokens"], reply["usage"]["output_tokens"])) == (
        chat.text,
        chat.tokens,
    )


async def test_a_format_is_enforced(client):
    reply = (await client.post(RESPONSES, json=REQUESTS["schema"][0])).json()
    jsonschema.validate(json.loads(text_of(reply)), LONG_SCHEMA)


@pytest.mark.parametrize(("reasoning", "place"), [({}, "content"), ({"summary": "auto"}, "summary")])
async def test_reasoning_comes_once_where_the_client_looks_for_it(client, reasoning, place):
    reply = (
        await client.post(RESPONSES, json=respond("say <think>Hm.</think>Hi", reasoning=reasoning))
    ).json()
    item = reply["output"][0]
    assert [part["text"] for part in item[place]] == ["Hm."] and len(item["content"] + item["summary"]) == 1
    assert reply["usage"]["output_tokens_details"]["reasoning_tokens"] >= 3


async def test_input_tokens_are_counted_as_they_are_charged(client):
    body = respond("say Hi", instructions="Be brief.", tools=[TELL])
    counted = (await client.post(f"{RESPONSES}/input_tokens", json=body)).json()
    usage = (await client.post(RESPONSES, json=body)).json()["usage"]
    assert counted == {"object": "response.input_tokens", "input_tokens": usage["input_tokens"]}


async def test_a_body_becomes_a_job_with_no_request_at_hand():
    items = [
        {"role": "developer", "content": "Be brief."},
        {
            "role": "user",
            "content": [{"type": "input_text", "text": "a"}, {"type": "input_text", "text": "b"}],
        },
        {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hm."}]},
        {"type": "function_call", "call_id": "c", "name": "tally", "arguments": "{}"},
        {"role": "assistant", "content": [{"type": "output_text", "text": "Wait."}]},
        {"type": "function_call_output", "call_id": "c", "output": [{"type": "input_text", "text": "7"}]},
    ]
    request = ResponsesRequest.model_validate(respond(items, instructions="First.", store=False))
    prepared = await translate(request, Origin("tenant", "request"), store=None)
    assert prepared.job.chat.messages == [
        Message(role="system", content="First."),
        Message(role="system", content="Be brief."),
        Message(role="user", content="a\nb"),
        Message(
            role="assistant",
            content="Wait.",
            reasoning="Hm.",
            calls=[ToolCall(id="c", name="tally", arguments="{}")],
        ),
        Message(role="tool", content="7", call_id="c"),
    ]


REFUSALS = [
    ({"reasoning": {"effort": "huge"}}, "reasoning.effort", "max"),
    (
        {"tools": [TALLY, {"type": "web_search"}], "tool_choice": {"type": "web_search"}},
        "tool_choice.type",
        "web_search",
    ),
    ({"context_management": [{"type": "compaction"}]}, "context_management", "compaction is not supported"),
    ({"input": [{"type": "compaction_trigger"}]}, "input[0].type", "compaction is not supported"),
    ({"tools": [{"type": "file_search", "vector_store_ids": ["a"]}]}, "tools[0].type", "file_search"),
    ({"tools": [TALLY, TALLY]}, "tools", "twice"),
    ({"tools": [TALLY], "tool_choice": {"type": "function", "name": "x"}}, "tool_choice", "'x'"),
    ({"tool_choice": {"type": "web_search_preview"}}, "tool_choice.type", "web_search_preview"),
    ({"tool_choice": "required"}, "tool_choice", "no tools"),
    (
        {"input": [{"role": "user", "content": [{"type": "input_image"}]}]},
        "input[0].content[0].type",
        "input_image",
    ),
    ({"input": [{"type": "computer_call"}]}, "input[0].type", "computer_call"),
    ({"input": [{"type": "function_call_output", "output": ""}]}, "input[0]", "call_id"),
    ({"input": []}, "input", "required"),
    ({"input": "x" * 5000}, "input", "maximum context length"),
    ({"input": "x" * 5000, "stream": True}, "input", "maximum context length"),
    ({"text": {"format": {"type": "json_schema"}}}, "text.format", "schema"),
    (
        {"text": {"format": {"type": "json_schema", "schema": {"$ref": "#/no"}}}},
        "text.format.schema",
        "enforced",
    ),
    ({"conversation": "conv_1"}, "conversation", "not supported"),
    ({"prompt": {"id": "pmpt_1"}}, "prompt", "not supported"),
    ({"background": True, "store": False}, "background", "store"),
    ({"n": 2}, "n", "1"),
]


async def test_what_cannot_be_honoured_is_refused_by_name(client):
    for fields, param, word in REFUSALS:
        response = await client.post(RESPONSES, json=respond() | fields)
        error = response.json()["error"]
        assert (response.status_code, error["param"]) == (400, param) and word in error["message"], error
