import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import Literal

import httpx
import instructor
import jsonschema
import openai
import pytest
from langchain_openai import ChatOpenAI
from pydantic import BaseModel, Field

from tests.support.chat import PATH, Outcome
from tests.support.needs import MODEL

ADA = [{"role": "user", "content": "Ada is 36 and has a dog."}]


class Person(BaseModel):
    name: str = Field(pattern=r"^\w{2,12}$")
    age: int = Field(ge=0, le=150)
    pet: Literal["cat", "dog"] | None


def test_the_sdks_parse_helper(client):
    reply = client.chat.completions.parse(model=MODEL, messages=ADA, response_format=Person, seed=1)
    assert isinstance(reply.choices[0].message.parsed, Person)


def test_the_sdks_stream_helper_with_a_tool_loop(client):
    request = {"model": MODEL, "tools": [openai.pydantic_function_tool(Person)], "seed": 1}
    named = {"type": "function", "function": {"name": "Person"}}
    with client.chat.completions.stream(**request, messages=ADA, tool_choice=named) as stream:
        message = stream.get_final_completion().choices[0].message
    (call,) = message.tool_calls
    assert isinstance(call.function.parsed_arguments, Person)
    history = [*ADA, message, {"role": "tool", "tool_call_id": call.id, "content": "Saved."}]
    reply = client.chat.completions.create(**request, messages=history, tool_choice="none", max_tokens=12)
    assert reply.choices[0].message.content.strip()


def test_the_sdks_stream_helper_counts_each_logprob_once(client):
    with client.chat.completions.stream(
        model=MODEL, messages=ADA, logprobs=True, max_tokens=6, seed=1
    ) as stream:
        choice = stream.until_done().current_completion_snapshot.choices[0]
    assert "".join(entry.token for entry in choice.logprobs.content) == choice.message.content


def test_langchain_streams_a_call(server):
    chat = ChatOpenAI(base_url=f"{server.url}/v1", api_key="unused", model=MODEL, seed=1, max_retries=0)
    first, *rest = chat.bind_tools([Person], tool_choice="Person").stream(ADA)
    (call,) = sum(rest, first).tool_calls
    assert Person(**call["args"]).age >= 0


def test_instructor(client):
    patched = instructor.from_openai(client)
    request = {"model": MODEL, "messages": ADA, "response_model": Person, "max_retries": 0, "seed": 1}
    assert isinstance(patched.chat.completions.create(**request), Person)


@pytest.mark.timeout(300)
def test_the_contract(server, reference):
    check = [sys.executable, reference / "contract/check.py", f"{server.url}/v1"]
    result = subprocess.run(check, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_what_real_clients_send_gets_a_valid_reply(stand_in_server, reference):
    shapes = json.loads((reference / "contract/openai-schemas.json").read_text())["$defs"]
    lines = map(json.loads, (reference / "clients/requests.jsonl").read_text().splitlines())
    # Most send no limit, and this model can go on for thousands of tokens.
    bodies = [
        {**line["body"], "model": MODEL, "max_tokens": 48, "seed": 1}
        for line in lines
        if line["path"] == PATH
    ]
    assert len(bodies) > 15
    with (
        httpx.Client(base_url=stand_in_server.url, timeout=100) as http,
        ThreadPoolExecutor(len(bodies)) as pool,
    ):
        responses = list(pool.map(lambda body: http.post(PATH, json=body), bodies))
    for body, response in zip(bodies, responses, strict=True):
        assert response.status_code == 200, response.text
        outcome = Outcome()
        if body.get("stream"):
            for line in response.text.split("\n"):
                outcome.add_line(line)
            assert outcome.done
        else:
            outcome.add_chunk(response.json())
        shape = "CreateChatCompletionStreamResponse" if body.get("stream") else "CreateChatCompletionResponse"
        validator = jsonschema.Draft202012Validator({"$ref": f"#/$defs/{shape}", "$defs": shapes})
        for chunk in outcome.chunks:
            validator.validate(chunk)
        said = outcome.choices[0]
        assert said.finish and (said.content or said.calls)
