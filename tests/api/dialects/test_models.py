import asyncio
import re

from tests.support.chat import SCRIPTED, ask, whole


async def test_models_are_listed_with_their_context(client):
    (model,) = (await client.get("/v1/models")).json()["data"]
    assert (model["id"], model["object"], model["context_length"]) == (SCRIPTED, "model", 4096)
    assert (await client.get(f"/v1/models/{SCRIPTED}")).json() == model


async def test_an_unknown_model_is_a_404_that_lists_the_known(stack, client):
    reply = await whole(client, ask(model="secret name"))
    assert (reply.status, reply.error["code"]) == (404, "model_not_found")
    assert SCRIPTED in reply.error["message"]
    assert (await client.get("/v1/models/a/b")).status_code == 404
    assert not await stack.redis.keys("*secret*")


async def test_each_model_has_its_own_queue(stack, client):
    await stack.worker(name="small", context=32)
    body = ask("say " + "x" * 20)
    assert (await whole(client, body)).status == 200
    assert (await whole(client, {**body, "model": "small"})).error["code"] == "context_length_exceeded"


async def test_a_model_stays_known_after_its_last_worker(stack):
    (await stack.worker()).ask(0)
    client = await stack.api()
    request = asyncio.create_task(whole(client, ask("say back")))
    await stack.until_jobs(waiting=1, running=0)
    await stack.worker()
    assert (await request).text == "back"


async def test_health_and_docs(client):
    for path in ("/health", "/ready", "/docs"):
        assert (await client.get(path)).status_code == 200
    response = await client.get("/openapi.json")
    references = set(re.findall(r'"#/components/schemas/([^"]+)"', response.text))
    assert "ChatRequest.ChatMessage" in references
    assert references <= response.json()["components"]["schemas"].keys()
