import asyncio
import json

import jsonschema
import pytest

from tests.support.chat import LONG_SCHEMA, PATH, SCRIPTED, as_format, as_tool, ask, exactly, streamed, whole

REQUESTS = {
    "text": ask(),
    "greedy": exactly(40, temperature=0),
    "split characters": ask("say 🦩 鱻 é"),
    "stop": ask("say one two three", stop="o t"),
    "n": exactly(12, n=3),
    "n above the slots": exactly(6, n=9),
    "logprobs": ask("say né", logprobs=True, top_logprobs=2),
    "schema": ask(response_format=as_format(LONG_SCHEMA)),
    "cut schema": ask(response_format=as_format(LONG_SCHEMA), max_tokens=20),
    "call": ask(tools=[as_tool(LONG_SCHEMA)], tool_choice="required", parallel_tool_calls=False),
    "cut call": ask(tools=[as_tool(LONG_SCHEMA)], tool_choice="required", max_tokens=70),
}


@pytest.mark.parametrize("body", REQUESTS.values(), ids=REQUESTS)
async def test_the_stream_adds_up_to_the_whole_reply(client, body):
    reply = await whole(client, body)
    assert reply.status == 200, reply.error
    assert len(reply.choices) == body.get("n", 1)
    assert await streamed(client, body) == reply


async def test_a_whole_reply(client):
    body = (await client.post(PATH, json=ask("say Hi"))).json()
    assert body["id"].startswith("chatcmpl-")
    assert (body["object"], body["model"]) == ("chat.completion", SCRIPTED)
    message = {"role": "assistant", "content": "Hi", "refusal": None}
    assert body["choices"] == [{"index": 0, "message": message, "logprobs": None, "finish_reason": "stop"}]
    usage = body["usage"]
    assert (usage["prompt_tokens"], usage["completion_tokens"], usage["total_tokens"]) == (25, 3, 28)


async def test_usage_is_streamed_only_on_request(client):
    response = await client.post(PATH, json=ask("say Hi", stream=True))
    assert response.text.endswith("data: [DONE]\n\n")
    assert "usage" not in response.text


@pytest.mark.parametrize("field", ["max_tokens", "max_completion_tokens"])
async def test_both_names_of_the_token_limit(client, field):
    reply = await whole(client, ask("say abcdef", **{field: 3}))
    assert (reply.text, reply.choices[0].finish, reply.tokens[1]) == ("abc", "length", 3)


async def test_an_answer_ends_at_the_context_limit(stack):
    await stack.worker(context=64)
    reply = await whole(await stack.api(), exactly(1000))
    assert (sum(reply.tokens), reply.choices[0].finish) == (64, "length")


@pytest.mark.parametrize("send", [whole, streamed])
async def test_a_context_overflow_is_a_real_400(client, send):
    reply = await send(client, ask("x" * 5000))
    assert (reply.status, reply.error["code"]) == (400, "context_length_exceeded")
    assert (await send(client, ask("say still here"))).text == "still here"


async def test_min_tokens_holds_off_the_end(client):
    reply = await whole(client, ask("say ab", min_tokens=10))
    assert reply.text.startswith("ab") and len(reply.text) >= 10


async def test_logit_bias_steers_the_model(client):
    assert (await whole(client, exactly(5, logit_bias={str(ord("Q")): 100}))).text == "QQQQQ"


async def test_seeds_repeat_and_choices_differ(client):
    first, again, other = [await whole(client, exactly(20, n=2, seed=seed)) for seed in (7, 7, 8)]
    assert first == again != other
    assert first.choices[0] != first.choices[1]
    assert await whole(client, exactly(20, seed=None)) != await whole(client, exactly(20, seed=None))


async def test_queued_structured_requests_each_get_their_own_answer(stack):
    await stack.worker(slots=1)
    client = await stack.api()

    async def ticket(number):
        schema = {**LONG_SCHEMA, "properties": {**LONG_SCHEMA["properties"], "stars": {"const": number}}}
        reply = await (streamed if number % 2 else whole)(client, ask(response_format=as_format(schema)))
        jsonschema.validate(json.loads(reply.text), schema)

    await asyncio.gather(*map(ticket, range(12)))


async def test_the_old_functions_form_is_answered_in_kind(client):
    function = {"name": "lamp", "parameters": {"properties": {"on": {"const": True}}, "required": ["on"]}}
    body = ask(functions=[{**function, "strict": True}], function_call={"name": "lamp"})
    body["functions"][0]["parameters"]["additionalProperties"] = False
    choice = (await client.post(PATH, json=body)).json()["choices"][0]
    assert choice["finish_reason"] == "function_call"
    assert choice["message"]["function_call"] == {"name": "lamp", "arguments": '{"on": true}'}
    deltas = [c["choices"][0]["delta"] for c in (await streamed(client, body)).chunks if c["choices"]]
    assert "".join(d.get("function_call", {}).get("arguments", "") for d in deltas) == '{"on": true}'


async def test_a_follow_up_reports_its_cached_tokens(client):
    first = await whole(client, ask("say Hi"))
    body = ask("say Hi")
    body["messages"] += [{"role": "assistant", "content": "Hi"}, {"role": "user", "content": "say Bye"}]
    second = await whole(client, body)
    assert (first.cached_tokens, second.cached_tokens, second.text) == (0, sum(first.tokens) - 1, "Bye")
