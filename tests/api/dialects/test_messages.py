import json

import jsonschema
import pytest

from api.dialects.common import reply
from api.dialects.common.request.media import Media
from api.dialects.common.request.tools import Toolbox
from api.dialects.messages.request import CountRequest
from api.dialects.messages.translate import to_chat
from api.http.ignored import Ignored
from shared.protocol.job import Message, ToolCall
from tests.support.chat import LONG_SCHEMA, SCRIPTED
from tests.support.dialects import (
    MESSAGES,
    THINKING,
    add_up_message,
    anonymous,
    first_events,
    message,
    stream,
)

TELL = {"name": "tell", "input_schema": LONG_SCHEMA}
TALLY = {"name": "tally", "input_schema": {"type": "object"}}
CALL = '<tool_call>\n{"name": "tally", "arguments": {"a": [1]}}\n</tool_call>'
FORMAT = {"format": {"type": "json_schema", "schema": LONG_SCHEMA}}
THINK = {"type": "enabled", "budget_tokens": 100}

# Each with the blocks and the stop reason that it must yield.
REQUESTS = {
    "text": (message("say 🦩 鱻 é", system="Be brief."), ["text"], "end_turn"),
    "cut": (message("say abcdef", max_tokens=3), ["text"], "max_tokens"),
    "full": (message("x" * 4070, ignore_eos=True), ["text"], "model_context_window_exceeded"),
    "stop": (message("say one two", stop_sequences=["e t"]), ["text"], "stop_sequence"),
    "schema": (message(output_config=FORMAT), ["text"], "end_turn"),
    "named": (
        message(tools=[TALLY, TELL], tool_choice={"type": "tool", "name": "tell"}),
        ["tool_use"],
        "tool_use",
    ),
    "cut call": (
        message(tools=[TELL], tool_choice={"type": "any"}, max_tokens=70),
        ["tool_use"],
        "max_tokens",
    ),
    "all parts": (
        message(f"say <think>Hm.</think>Wait.\n{CALL}\n{CALL}", tools=[TALLY], thinking=THINK),
        ["thinking", "text", "tool_use", "tool_use"],
        "tool_use",
    ),
    "one call": (
        message(
            f"say {CALL}\n{CALL}",
            tools=[TALLY],
            tool_choice={"type": "auto", "disable_parallel_tool_use": True},
        ),
        ["tool_use"],
        "tool_use",
    ),
    "thinking not asked for": (
        message("say <think>Hm.</think>Hi", max_tokens=20, ignore_eos=True),
        ["text"],
        "max_tokens",
    ),
    "omitted": (
        message("say <think>Hm.</think>Hi", thinking={"type": "adaptive", "display": "omitted"}),
        ["thinking", "text"],
        "end_turn",
    ),
}


@pytest.fixture
async def client(stack):
    await stack.worker(template=THINKING)
    return await stack.api()


@pytest.fixture
def anthropic():
    """The SDK takes seconds to import, so a process that only collects its tests does without."""
    import anthropic

    return anthropic


async def answer(client, name):
    return (await client.post(MESSAGES, json=REQUESTS[name][0])).json()


def prompt_tokens(usage):
    return usage["input_tokens"] + usage["cache_read_input_tokens"]


async def test_the_stream_adds_up_to_the_whole_reply(client, anthropic):
    for name, (body, kinds, reason) in REQUESTS.items():
        whole = await answer(client, name)
        anthropic.types.Message.model_validate(whole)
        assert ([block["type"] for block in whole["content"]], whole["stop_reason"]) == (kinds, reason), name
        streamed = add_up_message(await stream(client, MESSAGES, body))
        assert prompt_tokens(streamed.pop("usage")) == prompt_tokens(whole.pop("usage"))
        assert anonymous(streamed) == anonymous(whole), name


async def test_what_the_blocks_hold(client):
    thinking, text, first, second = (await answer(client, "all parts"))["content"]
    assert (thinking["thinking"], text["text"], first["input"]) == ("Hm.", "Wait.", {"a": [1]})
    assert thinking["signature"] and first["id"] != second["id"]
    assert (await answer(client, "omitted"))["content"][0]["thinking"] == ""
    stopped = await answer(client, "stop")
    assert (stopped["content"][0]["text"], stopped["stop_sequence"]) == ("on", "e t")
    jsonschema.validate(json.loads((await answer(client, "schema"))["content"][0]["text"]), LONG_SCHEMA)


async def test_a_prefilled_turn_is_continued(client):
    turns = [{"role": "user", "content": "say one two"}, {"role": "assistant", "content": "one"}]
    assert (await client.post(MESSAGES, json=message(messages=turns))).json()["content"][0]["text"] == " two"


async def test_tokens_are_counted_as_they_are_charged_and_also_beyond_the_context(client):
    body = message("say Hi", tools=[TELL], system="Be brief.")
    await client.post(MESSAGES, json=body)
    usage = (await client.post(MESSAGES, json=body)).json()["usage"]
    assert usage["cache_read_input_tokens"] > usage["input_tokens"] > 0
    del body["max_tokens"]
    assert (await client.post(f"{MESSAGES}/count_tokens", json=body)).json() == {
        "input_tokens": prompt_tokens(usage)
    }
    assert (await client.post(f"{MESSAGES}/count_tokens", json=message("x" * 99_000))).json()[
        "input_tokens"
    ] == 99_019


async def test_blocks_become_turns():
    use = {"type": "tool_use", "id": "c", "name": "tally", "input": {"é": 1}}
    result = {
        "type": "tool_result",
        "tool_use_id": "c",
        "content": [{"type": "text", "text": "no"}],
        "is_error": True,
    }
    turns = [
        {"role": "user", "content": "a"},
        {"role": "user", "content": "b"},
        {"role": "assistant", "content": [{"type": "thinking", "thinking": "Hm.", "signature": "s"}, use]},
        {"role": "user", "content": [result, {"type": "text", "text": "Again."}]},
    ]
    system = [{"type": "text", "text": "First.", "cache_control": {"type": "ephemeral"}}]
    request = CountRequest.model_validate(message(messages=turns, system=system))
    assert to_chat(request, Toolbox(Ignored()), Media(Ignored(), lambda: False)).messages == [
        Message(role="system", content="First."),
        Message(role="user", content="a\nb"),
        Message(
            role="assistant", reasoning="Hm.", calls=[ToolCall(id="c", name="tally", arguments='{"é": 1}')]
        ),
        Message(role="tool", content="Error: no", call_id="c"),
        Message(role="user", content="Again."),
    ]


USE = {"type": "tool_use", "id": "c", "name": "tally"}
REFUSALS = [
    ({"max_tokens": None}, 400, "max_tokens"),
    ({"tools": [{"type": "web_search_20250305", "name": "web_search"}]}, 400, "web_search_20250305"),
    ({"tools": [TALLY], "tool_choice": {"type": "tool", "name": "x"}}, 400, "tool_choice"),
    (
        {"messages": [{"role": "user", "content": [{"type": "image"}]}]},
        400,
        "messages[0].content[0].type: image",
    ),
    ({"messages": [{"role": "user", "content": [USE]}]}, 400, "role assistant"),
    ({"messages": [{"role": "assistant", "content": [USE]}]}, 400, "tool_result"),
    ({"messages": [{"role": "user", "content": "x" * 5000}], "stream": True}, 400, "prompt is too long"),
    ({"stop_sequences": ["a"] * 100}, 400, "stop_sequences"),
    ({"mcp_servers": [{}]}, 400, "mcp_servers"),
    ({"model": "claude"}, 404, SCRIPTED),
]


async def test_refusals_have_anthropics_shape(stack, client, anthropic):
    for fields, status, word in REFUSALS:
        response = await client.post(MESSAGES, json=message() | fields)
        error = anthropic.types.ErrorResponse.model_validate(response.json()).error
        assert response.status_code == status and word in error.message, error
    locked = await (await stack.api(api_key=["ada"])).post(MESSAGES, json=message())
    assert (locked.status_code, locked.json()["error"]["type"]) == (401, "authentication_error")


async def test_a_waiting_stream_gets_pings(stack, monkeypatch):
    monkeypatch.setattr(reply, "KEEP_ALIVE_S", 0.02)
    client = await stack.api(declare_model=[SCRIPTED])
    assert (
        await first_events(client, "POST", MESSAGES, 2, json=message(stream=True)) == [{"type": "ping"}] * 2
    )


async def test_anthropics_sdk_lists_the_models(client, anthropic):
    async with anthropic.AsyncAnthropic(base_url=str(client.base_url), api_key="unused") as sdk:
        (model,) = [model async for model in sdk.models.list()]
        assert (model.id, model.type, model.max_input_tokens) == (SCRIPTED, "model", 4096)
        assert await sdk.models.retrieve(SCRIPTED) == model


async def test_anthropics_shape_has_every_field_of_its_sdk(client, anthropic):
    page = (await client.get("/v1/models", headers={"anthropic-version": "2023-06-01"})).json()
    (model,) = page["data"]
    shape = anthropic.types.ModelInfo
    assert model.keys() == shape.model_fields.keys() and page["first_id"] == page["last_id"] == SCRIPTED
    assert shape.model_validate(model).capabilities.thinking.types.between_tools.supported
