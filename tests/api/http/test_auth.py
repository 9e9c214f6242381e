import asyncio
import logging

import pytest

from api.service import bind
from shared.settings import ApiSettings
from tests.support.chat import PATH, SCRIPTED, ask, exactly, until, whole

ANN, BOB = {"authorization": "Bearer ann-key"}, {"x-api-key": "bob-key"}
KEYS = ["ann-key", "bob-key"]


async def test_keys_guard_everything_but_health(stack):
    await stack.worker()
    client = await stack.api(api_key=KEYS)
    for headers in ({}, {"authorization": "Bearer ann-ke"}, {"authorization": "Basic ann-key"}):
        for path in ("/v1/models", "/openapi.json", "/nowhere"):
            assert (await client.get(path, headers=headers)).status_code == 401
        assert (await whole(client, ask(), headers=headers)).error["code"] == "invalid_api_key"
    for headers in (ANN, BOB):
        assert (await whole(client, ask("say in"), headers=headers)).text == "in"
    assert [(await client.get(path)).status_code for path in ("/health", "/ready")] == [200, 200]


async def test_the_cache_is_not_shared_between_keys(stack):
    await stack.worker()
    client = await stack.api(api_key=KEYS)
    cached = [(await whole(client, ask("say Hi"), headers=key)).cached_tokens for key in (ANN, BOB, ANN)]
    assert cached == [0, 0, 24]


async def test_the_request_limit_holds_across_pods(stack):
    await stack.worker()
    pods = [await stack.api(api_key=KEYS, requests_per_minute=2) for _ in range(2)]
    responses = [await pod.post(PATH, json=ask("say x"), headers=ANN) for pod in pods * 2]
    assert [response.status_code for response in responses] == [200, 200, 429, 429]
    assert 1 <= int(responses[-1].headers["retry-after"]) <= 30
    assert (await whole(pods[0], ask(), headers=BOB)).status == 200


async def test_the_token_limit_holds_across_pods(stack):
    await stack.worker()
    first, second = [await stack.api(api_key=KEYS, tokens_per_minute=50) for _ in range(2)]
    assert (await whole(first, exactly(100), headers=ANN)).status == 200
    await until(lambda: stack.redis.keys("*rate:tokens*"))
    assert "50 tokens per minute" in (await whole(second, ask(), headers=ANN)).error["message"]
    assert (await whole(second, ask(), headers=BOB)).status == 200


async def test_a_flood_neither_shuts_out_nor_starves_another_key(stack, caplog):
    caplog.set_level(logging.INFO, "worker")
    client = await stack.api(api_key=KEYS, max_queue=8, declare_model=[SCRIPTED])

    async def send(name, key):
        assert (await whole(client, exactly(3), headers={**key, "x-request-id": name})).status == 200

    requests = [asyncio.create_task(send("ann", ANN)) for _ in range(8)]
    await stack.until_jobs(waiting=8, running=0)
    refused = await client.post(PATH, json=ask(), headers=ANN)
    assert (refused.status_code, refused.headers["retry-after"]) == (429, "1")
    requests.append(asyncio.create_task(send("bob", BOB)))
    await stack.until_jobs(waiting=9, running=0)
    await stack.worker(slots=1)
    await asyncio.gather(*requests)
    # The worker's order, since replies can overtake each other on their way back.
    order = [record.fields["request_id"] for record in caplog.records if record.msg == "finished"]
    assert order.index("bob") <= 2


async def test_browsers_are_let_in_only_from_named_origins(stack):
    await stack.worker()
    closed, named = await stack.api(), await stack.api(cors_origin=["http://app.test"], api_key=KEYS)
    preflight = {"origin": "http://app.test", "access-control-request-method": "POST"}
    assert "access-control-allow-origin" not in (await closed.options(PATH, headers=preflight)).headers
    assert (await named.options(PATH, headers=preflight)).headers["access-control-allow-origin"]

    form = {"content-type": "text/plain", **ANN}
    assert (await whole(named, ask(), headers={**form, "origin": "http://app.test"})).status == 200
    assert (await whole(named, ask(), headers={**form, "origin": "http://other.test"})).status == 403
    assert (await whole(closed, ask(), headers={**form, "origin": "http://app.test"})).status == 403


async def test_a_request_id_is_kept_only_if_it_is_plain(client):
    assert (await client.get("/health", headers={"x-request-id": "a-1"})).headers["x-request-id"] == "a-1"
    odd = await client.get("/health", headers={"x-request-id": 'a" status=500'})
    assert odd.headers["x-request-id"].startswith("req_")


@pytest.mark.parametrize(
    ("host", "keys", "warns"), [("0.0.0.0", [], True), ("0.0.0.0", KEYS, False), ("127.0.0.1", [], False)]
)
def test_a_public_bind_with_no_key_warns(caplog, host, keys, warns):
    with caplog.at_level(logging.WARNING):
        bind(ApiSettings(host=host, port=0, api_key=keys)).close()
    assert ("no --api-key" in caplog.text) == warns


async def test_a_form_from_the_servers_own_page_is_let_in(client):
    form, own = {"content-type": "text/plain"}, str(client.base_url).rstrip("/")
    assert (await whole(client, ask(), headers={**form, "origin": own})).status == 200
    behind_a_proxy = {**form, "origin": "https://llm.test", "sec-fetch-site": "same-origin"}
    assert (await whole(client, ask(), headers=behind_a_proxy)).status == 200
    for origin in ("null", "http://127.0.0.1:1", own + "0"):
        assert (await whole(client, ask(), headers={**form, "origin": origin})).status == 403


@pytest.mark.parametrize(
    ("path", "logged"),
    [
        ("/v1/audio/speech", "/v1/audio/speech"),
        ("/v1/threads/sk-Private1/runs?q=private", "/v1/threads/*/runs"),
        ("/v1/files/private", "/v1/files/{file_id}"),
    ],
)
async def test_a_404_is_logged_with_its_route_but_no_private_text(stack, caplog, path, logged):
    client = await stack.api()
    caplog.set_level(logging.INFO, "api")
    assert (await client.get(path)).status_code == 404
    assert await until(lambda: caplog.messages) == [f"GET {logged}"]
