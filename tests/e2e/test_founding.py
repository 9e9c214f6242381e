"""The three faults that llamarelay exists to end, on the real model."""

import asyncio
import json
from typing import Literal

import jsonschema
import pytest
from langchain_openai import ChatOpenAI
from pydantic import BaseModel, Field

from tests.support.chat import as_tool
from tests.support.needs import MODEL

LAMP = {
    "type": "object",
    "properties": {"room": {"enum": ["hall", "attic"]}, "on": {"type": "boolean"}},
    "required": ["room", "on"],
    "additionalProperties": False,
}


class Pet(BaseModel):
    name: str = Field(max_length=16)
    kind: Literal["cat", "dog"]


async def test_structured_requests_that_wait_in_the_queue_come_back_whole(cluster, model_path):
    server = cluster.serve(model_path, slots=1, name=MODEL)
    chat = ChatOpenAI(base_url=f"{server.url}/v1", api_key="unused", model=MODEL, max_retries=0)
    extractor = chat.with_structured_output(Pet, method="json_schema", include_raw=True)
    results = await asyncio.gather(*(extractor.ainvoke(f"Cat number {n} is Tom.") for n in range(12)))
    await chat.root_async_client.close()
    assert [type(result["parsed"]) for result in results] == [Pet] * 12
    assert all(result["raw"].usage_metadata["output_tokens"] > 5 for result in results)


def test_stream_false_gives_what_the_stream_gives(client):
    request = {"model": MODEL, "messages": [{"role": "user", "content": "What is the capital of France?"}]}
    request |= {"temperature": 0, "max_tokens": 24}
    _, whole = (client.chat.completions.create(**request, stream=False) for _ in range(2))  # The first warms.
    chunks = list(
        client.chat.completions.create(**request, stream=True, stream_options={"include_usage": True})
    )
    assert "Paris" in whole.choices[0].message.content
    assert "".join(c.choices[0].delta.content or "" for c in chunks[:-1]) == whole.choices[0].message.content
    assert chunks[-1].usage == whole.usage


@pytest.mark.parametrize("tool_choice", ["auto", "required"])
def test_tools_with_streaming_give_a_whole_call_or_plain_text(client, tool_choice):
    with client.chat.completions.stream(
        model=MODEL,
        messages=[{"role": "user", "content": "Light the hall."}],
        tools=[as_tool(LAMP, "set_lamp")],
        tool_choice=tool_choice,
        parallel_tool_calls=False,
        temperature=0,
        max_tokens=80,
    ) as stream:
        choice = stream.until_done().current_completion_snapshot.choices[0]
    if choice.message.tool_calls or tool_choice == "required":
        (call,) = choice.message.tool_calls
        assert (call.function.name, choice.finish_reason) == ("set_lamp", "tool_calls")
        jsonschema.validate(json.loads(call.function.arguments), LAMP)
    else:
        assert len(choice.message.content.split()) > 2
        assert not choice.message.content.startswith(('{"', "<tool_call"))
