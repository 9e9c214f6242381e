"""Aliases, a request with no model, and the defaults that a model is offered with."""

import pytest

from api.dialects.chat.request import ChatRequest
from api.dialects.chat.translate import translate
from api.dialects.common.request.origin import Origin
from api.relay.catalog import Catalog
from tests.support.chat import PATH, SCRIPTED, ask, until
from tests.support.dialects import MESSAGES
from tests.support.embedder import EMBEDDER, EMBEDDINGS
from tests.support.offers import CARD, offer
from tests.support.scripted import VOCABULARY
from worker.serving.sampling import SamplingDefaults, completed


async def catalog_of(stack):
    catalog = Catalog()
    await catalog.refresh(stack.scripts)
    return catalog


async def test_a_name_beats_an_alias_and_a_narrow_alias_a_wide_one(stack):
    await offer(stack, "big", card=CARD, aliases=["*", "claude-*", "small"])
    await offer(stack, "small", card=CARD, aliases=["claude-*haiku*", "a[1]?"])
    await offer(stack, "vectors", card=CARD.model_copy(update={"embeds": True}), aliases=["*"])
    await offer(
        stack, "scores", card=CARD.model_copy(update={"embeds": True, "reranks": True}), aliases=["*"]
    )
    catalog = await catalog_of(stack)
    meant = {"small": "small", "small:latest": "small", "claude-3-haiku-1": "small", "a[1]?": "small"}
    meant |= {"claude-opus": "big", "haiku": "big", "a1x": "big"}
    assert {name: catalog.resolve(name, "chat") for name in meant} == meant
    assert catalog.resolve("text-embedding-3-small", "embedding") == "vectors"
    assert catalog.resolve("rerank-v3.5", "rerank") == "scores"


async def test_a_name_is_spelled_as_freely_as_in_ollama(stack):
    await offer(stack, "Org/Big:Q4_K_M", aliases=["Qwen3:latest"])
    await offer(stack, "twin")
    await offer(stack, "Twin")
    catalog = await catalog_of(stack)
    meant = dict.fromkeys(["hf.co/org/big:q4_k_m", "qwen3", "QWEN3:latest"], "Org/Big:Q4_K_M")
    meant |= {name: name for name in ["twin", "Twin", "qwen3:4b", "Org/Big"]}
    assert {name: catalog.resolve(name, "chat") for name in meant} == meant


async def test_the_newer_workers_offer_counts(stack):
    await offer(stack, "model", aliases=["old"])
    await offer(stack, "model", aliases=["new"])
    assert (await catalog_of(stack)).plain_aliases() == {"new": "model"}


async def test_a_running_pod_learns_an_alias(stack):
    await stack.worker()
    client = await stack.api()
    body = ask("say hi", model="claude-haiku-4-5-20251001", max_tokens=8)
    assert (await client.post(MESSAGES, json=body)).status_code == 404
    await offer(stack, SCRIPTED, aliases=["claude-*", "quick"])

    async def answers():
        return (await client.post(MESSAGES, json=body)).json().get("model") == SCRIPTED

    await until(answers)
    assert [model["id"] for model in (await client.get("/v1/models")).json()["data"]] == [SCRIPTED, "quick"]
    assert (await client.get("/v1/models/claude-x")).json()["id"] == SCRIPTED
    assert (await client.post("/tokenize", json={"model": "quick", "prompt": "a"})).status_code == 200


async def test_no_model_means_the_only_one_that_suits(stack):
    await stack.worker()
    await stack.worker(embeds=True)
    client = await stack.api()
    assert (await client.post(PATH, json=ask("say hi", model=None))).json()["model"] == SCRIPTED
    assert (await client.post(EMBEDDINGS, json={"input": "a"})).json()["model"] == EMBEDDER
    await offer(stack, "another", card=CARD)
    await client.get("/v1/models")
    refused = await client.post(PATH, json=ask(model=None))
    assert (refused.status_code, refused.json()["error"]["param"]) == (400, "model")


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, (0.3, 20, 1.5, 50, "none")),
        ({"temperature": 1, "presence_penalty": 0}, (1, 0, 0, 50, "none")),
        ({"top_k": 5, "max_tokens": 900, "reasoning_effort": "high"}, (0.3, 5, 1.5, 900, "high")),
        ({"chat_template_kwargs": {"enable_thinking": True}}, (0.3, 20, 1.5, 50, None)),
    ],
)
async def test_defaults_fill_only_what_a_request_leaves_open(stack, fields, expected):
    defaults = {"temperature": 0.3, "presence_penalty": 1.5, "max_tokens": 50, "reasoning_effort": "none"}
    await offer(stack, SCRIPTED, defaults=defaults)
    origin = Origin("tenant", "request", catalog=await catalog_of(stack))
    job = (await translate(ChatRequest.model_validate(ask(**fields)), origin)).job
    used = completed(job.sampling, SamplingDefaults(temperature=0.6, top_k=20), VOCABULARY)
    assert (
        used.temperature,
        used.top_k,
        used.presence_penalty,
        used.max_tokens,
        job.chat.reasoning_effort,
    ) == expected


async def test_the_system_prompt_is_for_requests_that_have_none(stack):
    await offer(stack, SCRIPTED, system="Be brief.")
    origin = Origin("tenant", "request", catalog=await catalog_of(stack))
    for given, expected in [([], "Be brief."), ([{"role": "developer", "content": "Mine."}], "Mine.")]:
        request = ChatRequest.model_validate(ask(messages=[*given, {"role": "user", "content": "Hi"}]))
        messages = (await translate(request, origin)).job.chat.messages
        assert [message.content for message in messages] == [expected, "Hi"]
