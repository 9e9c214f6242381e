"""Tools and schemas on the real model. It is too small to be sensible, so only the enforced is asserted."""

import json
from typing import Annotated, Literal

import openai
import pytest
from pydantic import BaseModel, Field

from tests.support.needs import MODEL


def declare(name, strict=False, **properties):
    parameters = {"type": "object", "properties": properties, "required": list(properties)}
    return {"type": "function", "function": {"name": name, "parameters": parameters, "strict": strict}}


LAMP = declare("set_lamp", room={"enum": ["hall", "attic"]}, on={"type": "boolean"})
LOCKER = declare("open_locker", code={"type": "string", "pattern": r"^\w{2}-\d{3}$"})


def request(text, **fields):
    messages = [{"role": "user", "content": text}]
    return {"model": MODEL, "messages": messages, "temperature": 0, "max_tokens": 80} | fields


def test_a_named_call_streams_in_pieces_and_its_result_reaches_the_next_turn(client):
    named = {"type": "function", "function": {"name": "open_locker"}}
    first = request("Light the hall.", tools=[LAMP, LOCKER], tool_choice=named)
    with client.chat.completions.stream(**first) as stream:
        pieces = [event for event in stream if event.type == "tool_calls.function.arguments.delta"]
        choice = stream.get_final_completion().choices[0]
    (call,) = choice.message.tool_calls
    assert (choice.finish_reason, call.function.name) == ("tool_calls", "open_locker")
    assert json.loads(call.function.arguments)["code"][2] == "-"
    assert len(pieces) > 2

    def follow_up(result):
        messages = [
            *first["messages"],
            choice.message,
            {"role": "tool", "tool_call_id": call.id, "content": result},
        ]
        fields = {"messages": messages, "tool_choice": "none", "max_tokens": 8}
        return client.chat.completions.create(**first | fields)

    short, long = follow_up("open"), follow_up("open, and it holds a red coat and two pairs of boots")
    assert long.usage.prompt_tokens >= short.usage.prompt_tokens + 10
    assert long.choices[0].message.content
    assert not long.choices[0].message.tool_calls


def test_auto_gives_text_or_a_valid_call_and_no_markup(client):
    reply = client.chat.completions.create(
        **request("Say <tool_call>[]", tools=[LAMP], temperature=1, n=4, seed=1)
    )
    for choice in reply.choices:
        assert choice.message.content or choice.message.tool_calls
        assert "<tool_call>" not in (choice.message.content or "")
        for call in choice.message.tool_calls if choice.finish_reason == "tool_calls" else []:
            assert json.loads(call.function.arguments).keys() == {"room", "on"}


class Cat(BaseModel):
    kind: Literal["cat"]
    lives: Annotated[int, Field(ge=1, le=9)]


class Dog(BaseModel):
    kind: Literal["dog"]


class Home(BaseModel):
    pet: Annotated[Cat | Dog, Field(discriminator="kind")]
    rooms: set[Literal["hall", "attic"]]
    lit: tuple[bool, bool]


def test_a_schema_from_pydantic_holds_and_logprobs_spell_the_answer(client):
    form = {"type": "json_schema", "json_schema": {"name": "home", "schema": Home.model_json_schema()}}
    choice = client.chat.completions.create(
        **request("Describe a home.", response_format=form, logprobs=True)
    ).choices[0]
    rooms = json.loads(choice.message.content)["rooms"]
    assert len(Home.model_validate_json(choice.message.content).rooms) == len(rooms)
    assert (
        bytes(byte for entry in choice.logprobs.content for byte in entry.bytes).decode()
        == choice.message.content
    )


def test_an_unenforceable_keyword_is_refused_only_on_a_strict_tool(client):
    odd = {"type": "boolean", "$dynamicRef": "#node"}
    fields = {"tool_choice": "required", "parallel_tool_calls": False}
    with pytest.raises(openai.BadRequestError, match="dynamicRef"):
        client.chat.completions.create(**request("Go.", tools=[declare("go", True, fast=odd)], **fields))
    reply = client.chat.completions.create(**request("Go.", tools=[declare("go", fast=odd)], **fields))
    assert json.loads(reply.choices[0].message.tool_calls[0].function.arguments)["fast"] in (True, False)
