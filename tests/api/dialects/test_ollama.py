"""Ollama's API, mostly through the official Python client."""

import json

import numpy as np
import ollama
import pytest

from api.dialects.common.request.origin import Origin
from api.dialects.ollama.render import AnswerRenderer
from api.dialects.ollama.request import OllamaChatRequest, RunRequest
from api.dialects.ollama.translate import translate_chat
from shared.protocol.events import CallDelta, Delta, Usage
from shared.redis import keys
from tests.support.chat import LONG_SCHEMA, SCRIPTED
from tests.support.embedder import EMBEDDER, vector_of
from tests.support.offers import CARD, offer
from tests.support.scripted import VOCABULARY
from worker.serving.sampling import SamplingDefaults, completed

CALL = '<tool_call>\n{"name": "add", "arguments": {"a": 1, "b": 2}}\n</tool_call>'


def add(a: int, b: int | None = None):
    """Adds two numbers."""


def user(content, **fields):
    return [{"role": "user", "content": content, **fields}]


@pytest.fixture
async def http(stack):
    await stack.worker()
    return await stack.api()


@pytest.fixture
async def client(http):
    async with ollama.AsyncClient(str(http.base_url), verify=False) as client:
        yield client


async def job_for(**fields):
    request = OllamaChatRequest.model_validate({"model": "m", "messages": user("Hi"), **fields})
    return (await translate_chat(request, Origin("tenant", "request"))).job


async def test_a_stream_and_a_whole_reply_say_the_same(client):
    options = {"seed": 3, "num_predict": 12, "ignore_eos": True, "num_ctx": 2048}
    asked = {"model": f"{SCRIPTED}:latest", "messages": user("Hi"), "options": options, "logprobs": True}
    whole = await client.chat(**asked)
    parts = [part async for part in await client.chat(**asked, stream=True)]
    assert "".join(part.message.content for part in parts) == whole.message.content
    assert "".join(entry.token for entry in whole.logprobs) == whole.message.content
    assert [part.done for part in parts] == [False] * (len(parts) - 1) + [True]
    for last in (whole, parts[-1]):
        assert (last.model, last.done_reason, last.eval_count) == (asked["model"], "length", 12)
        phases = last.load_duration + last.prompt_eval_duration + last.eval_duration
        assert last.total_duration == pytest.approx(phases, abs=3)


async def test_it_streams_lines_unless_told_not_to(http):
    response = await http.post("/api/generate", json={"prompt": "say hello", "options": {"num_ctx": 99}})
    assert response.headers["content-type"] == "application/x-ndjson"
    assert response.headers["x-llamarelay-ignored"] == "num_ctx"
    assert "".join(json.loads(line)["response"] for line in response.text.splitlines()) == "hello"


async def test_a_call_comes_whole_with_its_arguments_as_an_object(client):
    asked = {"model": SCRIPTED, "messages": user(f"say {CALL}"), "tools": [add]}
    whole = await client.chat(**asked)
    streamed = [
        call
        async for part in await client.chat(**asked, stream=True)
        for call in part.message.tool_calls or []
    ]
    assert streamed == whole.message.tool_calls
    assert [(call.function.name, call.function.arguments) for call in streamed] == [("add", {"a": 1, "b": 2})]
    history = [*asked["messages"], whole.message, {"role": "tool", "content": "3", "tool_name": "add"}]
    after = await client.chat(SCRIPTED, history, tools=[add], options={"num_predict": 1})
    assert after.prompt_eval_count > whole.prompt_eval_count + whole.eval_count


def test_a_call_that_was_cut_off_is_left_out_and_the_reply_says_length():
    calls = [CallDelta(0, "{}", "a", "first"), CallDelta(1, '{"x": ', "b", "second")]
    events = [Delta(0, reasoning="Hm.", calls=calls, finish="length"), Usage(1, 9)]
    body = AnswerRenderer("m", is_chat=True).body(events)
    assert [call["function"]["name"] for call in body["message"]["tool_calls"]] == ["first"]
    assert (body["message"]["thinking"], body["done_reason"]) == ("Hm.", "length")


async def test_results_find_their_calls_by_name_or_else_in_order():
    calls = [{"function": {"name": name, "arguments": {}}} for name in ("a", "b", "c")]
    results = [{"role": "tool", "tool_name": "b"}, {"role": "tool"}, {"role": "tool"}]
    job = await job_for(messages=[*user("Hi"), {"role": "assistant", "tool_calls": calls}, *results])
    names = {call.id: call.name for call in job.chat.messages[1].calls}
    assert [names[message.call_id] for message in job.chat.messages[2:]] == ["b", "a", "c"]


@pytest.mark.parametrize("raw", [False, True])
async def test_format_is_enforced(client, raw):
    reply = await client.generate(SCRIPTED, "A tale", format=LONG_SCHEMA, raw=raw, options={"seed": 1})
    assert json.loads(reply.response).keys() == {"tale", "mood", "stars"}


async def test_an_option_replaces_only_its_own_default():
    job = await job_for(options={"temperature": 2.5, "num_predict": 0})
    sampling = completed(job.sampling, SamplingDefaults(temperature=0.6, top_k=20), VOCABULARY)
    assert (sampling.temperature, sampling.top_k, sampling.max_tokens) == (2.5, 20, None)


@pytest.mark.parametrize(
    ("think", "effort"), [(None, None), (False, "none"), (True, "medium"), ("low", "low")]
)
async def test_think(think, effort):
    assert (await job_for(think=think)).chat.reasoning_effort == effort


@pytest.mark.parametrize(
    ("given", "seconds"), [(30, 30), ("0", 0), ("1h30m", 5400), ("-1m", -60), ("500ms", 0.5)]
)
def test_keep_alive_is_a_number_or_a_duration(given, seconds):
    assert RunRequest.model_validate({"keep_alive": given}).keep_alive == seconds


async def test_no_input_loads_or_unloads(client, stack):
    assert (await client.chat(SCRIPTED)).done_reason == "load"
    assert (await client.generate(SCRIPTED, keep_alive=0)).done_reason == "unload"
    await client.generate(SCRIPTED, "say hi", keep_alive="2m")
    assert float(await stack.redis.hget(keys.MODEL + SCRIPTED, "keep_alive")) == 120


async def test_embeddings_by_both_routes(client, stack):
    await stack.worker(embeds=True, context=64)
    texts = [f"cat {number}" for number in range(33)]
    reply = await client.embed(EMBEDDER, texts)
    assert np.array(reply.embeddings) == pytest.approx(np.array(list(map(vector_of, texts))), abs=1e-6)
    assert (await client.embeddings(EMBEDDER, texts[0])).embedding == reply.embeddings[0]
    assert (await client.embed(EMBEDDER, "a" * 99)).prompt_eval_count == 64
    with pytest.raises(ollama.ResponseError, match="context length"):
        await client.embed(EMBEDDER, "a" * 99, truncate=False)


async def test_models_are_listed_and_shown_whether_loaded_or_not(client, stack):
    await offer(stack, "cold:Q4", card=CARD, aliases=["quick", "gpt-*"], defaults={"max_tokens": 7})
    listed = {model.model: model for model in (await client.list()).models}
    assert listed.keys() == {"cold:Q4", "quick:latest", f"{SCRIPTED}:latest"}
    assert (listed["cold:Q4"].size, listed["cold:Q4"].details.parameter_size) == (CARD.size_bytes, "4.0B")
    assert [(model.model, model.context_length) for model in (await client.ps()).models] == [
        (f"{SCRIPTED}:latest", 4096)
    ]
    shown = await client.show("quick:latest")
    assert shown.capabilities == ["completion", "tools", "thinking"]
    assert (shown.modelinfo["qwen3.context_length"], shown.parameters.split()) == (
        40960,
        ["num_predict", "7"],
    )


async def test_an_older_picture_is_left_out_and_named(http):
    messages = [*user("Look", images=["AA=="]), {"role": "assistant", "content": "No."}, *user("say ok")]
    response = await http.post("/api/chat", json={"messages": messages, "stream": False})
    assert (response.json()["message"]["content"], response.headers["x-llamarelay-ignored"]) == (
        "ok",
        "image",
    )


async def test_errors_are_one_string_that_names_the_field(http):
    for path, body, status, words in [
        ("chat", {"model": "other", "messages": user("Hi")}, 404, "'other' does not exist"),
        ("generate", {"model": "other", "keep_alive": 0}, 404, "'other' does not exist"),
        ("show", {"model": "", "name": "other"}, 404, "'other' does not exist"),
        ("chat", {"messages": user("Hi", images=["AA=="])}, 400, "messages[0].images"),
        ("chat", {"keep_alive": "soon"}, 400, "keep_alive"),
        ("generate", {"prompt": "Hi", "format": "yaml"}, 400, "format"),
        ("generate", {"prompt": "Hi", "options": {"mirostat": 2}}, 400, "options.mirostat"),
        ("generate", {"prompt": "Hi", "options": {"top_p": "high"}}, 400, "options.top_p"),
        ("generate", {"prompt": "Hi", "template": "{{ .Prompt }}"}, 400, "template"),
        ("generate", {"prompt": "a" * 5000}, 400, "Shorten the prompt"),
        ("create", {}, 404, "No such route"),
    ]:
        response = await http.post(f"/api/{path}", json={"model": SCRIPTED, **body})
        assert response.status_code == status and words in response.json()["error"], response.text


async def test_a_failure_inside_a_stream_raises_in_the_client(stack):
    stack.timers = stack.timers.scaled(0.2)
    await stack.worker(step_s=0.01)
    http = await stack.api()
    async with ollama.AsyncClient(str(http.base_url), verify=False) as client:
        parts = await client.generate(SCRIPTED, "Hi", stream=True, options={"ignore_eos": True})
        await anext(parts)
        await stack.redis.flushall()
        with pytest.raises(ollama.ResponseError, match="Redis lost"):
            async for part in parts:
                assert not part.done
