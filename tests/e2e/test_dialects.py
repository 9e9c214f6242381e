import json
from concurrent.futures import ThreadPoolExecutor
from typing import Literal

import agents
import anthropic
import httpx
import openai
import pydantic_ai
import pytest
from pydantic import BaseModel
from pydantic_ai.models.openai import OpenAIResponsesModel
from pydantic_ai.providers.openai import OpenAIProvider

from tests.support.dialects import (
    COMPLETIONS,
    MESSAGES,
    RESPONSES,
    add_up_message,
    add_up_response,
    events_in,
    validator,
)
from tests.support.needs import MODEL

QUESTION = "How is the weather in Paris?"
City = Literal["Paris", "Rome"]


class Weather(BaseModel):
    city: City


class Report(BaseModel):
    sky: Literal["sunny", "cloudy"]


@pytest.fixture
async def async_client(server):
    async with openai.AsyncOpenAI(base_url=f"{server.url}/v1", api_key="unused", max_retries=0) as client:
        yield client


def test_openai_streams_a_tool_loop_to_a_structured_answer(client):
    request = {"model": MODEL, "tools": [openai.pydantic_function_tool(Weather)], "temperature": 0}
    named = {"type": "function", "name": "Weather"}
    with client.responses.stream(**request, input=QUESTION, tool_choice=named) as stream:
        first = stream.get_final_response()
    (call,) = first.output
    assert isinstance(call.parsed_arguments, Weather)
    result = {"type": "function_call_output", "call_id": call.call_id, "output": "sunny"}
    request |= {"previous_response_id": first.id, "tool_choice": "none", "text_format": Report}
    with client.responses.stream(**request, input=[result]) as stream:
        second = stream.get_final_response()
    assert isinstance(second.output_parsed, Report)
    listed = client.responses.input_items.list(second.id, limit=2, order="asc")
    assert [item.type for item in listed] == ["message", "function_call", "function_call_output"]
    client.responses.delete(second.id)


def test_openai_resumes_a_background_stream(client):
    request = {"model": MODEL, "input": QUESTION, "background": True, "stream": True}
    with client.responses.create(
        **request, text={"format": {"type": "json_schema", "name": "r", "schema": Report.model_json_schema()}}
    ) as stream:
        created = next(stream)
    with client.responses.stream(
        response_id=created.response.id, starting_after=0, text_format=Report
    ) as stream:
        assert next(stream).sequence_number == 1
        final = stream.get_final_response()
    assert isinstance(final.output_parsed, Report)
    assert client.responses.retrieve(final.id).output_text == final.output_text
    counted = client.responses.input_tokens.count(model=MODEL, input=QUESTION)
    assert 0 < counted.input_tokens < final.usage.input_tokens


def test_anthropic_streams_a_tool_loop_to_a_structured_answer(server):
    messages = [{"role": "user", "content": QUESTION}]
    tools = [{"name": "weather", "input_schema": Weather.model_json_schema()}]
    request = {"model": MODEL, "messages": messages, "tools": tools}
    with anthropic.Anthropic(base_url=server.url, api_key="unused", max_retries=0) as client:
        with client.messages.stream(
            **request, max_tokens=99, tool_choice={"type": "tool", "name": "weather"}
        ) as stream:
            first = stream.get_final_message()
        (call,) = first.content
        assert (first.stop_reason, Weather(**call.input).city) in [
            ("tool_use", "Paris"),
            ("tool_use", "Rome"),
        ]
        counted = client.messages.count_tokens(**request).input_tokens
        assert counted == first.usage.input_tokens + first.usage.cache_read_input_tokens
        result = {"type": "tool_result", "tool_use_id": call.id, "content": "sunny"}
        messages += [{"role": "assistant", "content": first.content}, {"role": "user", "content": [result]}]
        with client.messages.stream(
            **request, max_tokens=99, tool_choice={"type": "none"}, output_format=Report
        ) as stream:
            assert isinstance(stream.get_final_message().parsed_output, Report)
        prefill = [
            {"role": "user", "content": "Count to five."},
            {"role": "assistant", "content": "1, 2, 3,"},
        ]
        rest = client.messages.create(
            model=MODEL, messages=prefill, max_tokens=4, extra_body={"temperature": 0}
        )
        assert rest.content[0].text.startswith(" 4")


async def test_pydantic_ai_streams_a_tool_loop_to_a_structured_answer(async_client):
    def settings(context):
        choice = ["weather"] if context.run_step == 1 else "none"
        return {"tool_choice": choice, "parallel_tool_calls": False, "temperature": 0}

    model = OpenAIResponsesModel(MODEL, provider=OpenAIProvider(openai_client=async_client))
    agent, asked = pydantic_ai.Agent(model, output_type=Report, model_settings=settings), []

    @agent.tool_plain
    def weather(city: City) -> str:
        asked.append(city)
        return "sunny"

    async with agent.run_stream(QUESTION) as run:
        assert isinstance(await run.get_output(), Report)
    assert len(asked) == 1


async def test_the_agents_sdk_streams_a_tool_loop_to_a_structured_answer(async_client):
    asked = []

    @agents.function_tool
    def weather(city: City) -> str:
        asked.append(city)
        agent.model_settings.tool_choice = "none"  # Left to itself, this model calls for ever.
        return "sunny"

    agent = agents.Agent(
        name="Forecaster",
        model=agents.OpenAIResponsesModel(MODEL, async_client),
        model_settings=agents.ModelSettings(tool_choice="weather", parallel_tool_calls=False, temperature=0),
        tools=[weather],
        output_type=Report,
        reset_tool_choice=False,
    )
    run = agents.Runner.run_streamed(agent, QUESTION, run_config=agents.RunConfig(tracing_disabled=True))
    assert len([event async for event in run.stream_events()]) > 10
    assert len(asked) == 1 and isinstance(run.final_output, Report)


@pytest.mark.filterwarnings("ignore:deprecated")  # What the SDK says of Completions.
def test_a_prompts_scores_are_those_that_the_model_gave_when_it_wrote_it(server, client):
    def post(path, **body):
        return httpx.post(server.url + path, json=body).json()

    # Longer than the rows of logits that one batch may ask for.
    prompt = "Café 你好. " + "The sun is a star. " * 18
    tokens = post("/tokenize", prompt=prompt)["tokens"]
    assert len(tokens) > 100 and post("/detokenize", tokens=tokens)["prompt"] == prompt
    request = {"model": MODEL, "logprobs": 1, "temperature": 0}
    written = client.completions.create(**request, prompt=tokens, max_tokens=6).choices[0]
    text = prompt + written.text
    ids = tokens + post("/tokenize", prompt=written.text)["tokens"]
    scored, sensible, odd = client.completions.create(
        **request, prompt=[ids, "The sky is blue", "The sky is Tuesday"], echo=True, max_tokens=0
    ).choices
    assert (scored.text, scored.logprobs.tokens[len(tokens) :]) == (text, written.logprobs.tokens)
    assert scored.logprobs.token_logprobs[len(tokens) :] == pytest.approx(
        written.logprobs.token_logprobs, abs=0.3
    )
    assert sensible.logprobs.token_logprobs[-1] > odd.logprobs.token_logprobs[-1] + 3
    assert post(COMPLETIONS, model=MODEL, prompt="a", suffix="b")["error"]["param"] == "suffix"


def test_what_real_clients_send_gets_a_valid_reply(stand_in_server, reference):
    lines = map(json.loads, (reference / "clients/requests.jsonl").read_text().splitlines())
    lines = [line for line in lines if line["path"].startswith((RESPONSES, MESSAGES, COMPLETIONS))]
    assert len(lines) > 15
    with (
        httpx.Client(base_url=stand_in_server.url, timeout=100) as http,
        ThreadPoolExecutor(len(lines)) as pool,
    ):
        real_ids = earlier_turn(http)

        def send(line):
            text = json.dumps(line["body"])
            for recorded, real in real_ids.items():
                text = text.replace(f'"{recorded}"', f'"{real}"')
            limits = {"max_output_tokens": 8, "max_tokens": 8}  # This model can go on for thousands.
            return http.post(line["path"], json=json.loads(text) | {"model": MODEL, "seed": 1, **limits})

        responses = list(pool.map(send, lines))
    shapes = {name: validator(reference, name) for name in ("Response", "ResponseStreamEvent")}
    for line, response in zip(lines, responses, strict=True):
        assert response.status_code == 200, (line["scenario"], response.text)
        events = events_in(response.text) if line["body"].get("stream") else []
        if line["path"] == RESPONSES:
            for event in events:
                shapes["ResponseStreamEvent"].validate(event)
            reply = add_up_response(events) if events else response.json()
            shapes["Response"].validate(reply)
            assert reply["output"]
        elif line["path"] == MESSAGES:
            assert anthropic.types.Message.model_validate(
                add_up_message(events) if events else response.json()
            ).content
        else:
            assert response.json()["input_tokens"] > 0


def earlier_turn(http):
    """Real ids for the recorded ones. This model does not reason, so its reasoning item is an input's."""
    items = [{"role": "user", "content": "Hello"}, {"type": "reasoning", "summary": "Hm."}]
    first = http.post(RESPONSES, json={"model": MODEL, "input": items, "max_output_tokens": 4}).json()
    reasoning = http.get(f"{RESPONSES}/{first['id']}/input_items").json()["first_id"]
    return {"resp_1": first["id"], "msg_1": first["output"][0]["id"], "rs_1": reasoning}
