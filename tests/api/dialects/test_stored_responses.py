import random
import zlib

import pytest

from api.dialects.responses import history
from shared.redis import keys
from tests.support.chat import ask, until, whole
from tests.support.dialects import RESPONSES, add_up_response, respond, stream, text_of

TURNS = [
    {"role": "user", "content": "say one"},
    {"role": "assistant", "content": "one"},
    {"role": "user", "content": "say two"},
    {"role": "assistant", "content": "two"},
    {"role": "user", "content": "Go on."},
]


async def create(client, *arguments, **fields):
    response = await client.post(RESPONSES, json=respond(*arguments, **fields))
    assert response.status_code == 200, response.text
    return response.json()


def reference_to(response):
    return {"type": "item_reference", "id": response["output"][0]["id"]}


async def test_a_conversation_goes_on_from_any_pod(stack, client):
    """The scripted model's babble follows from every token of its prompt."""
    other = await stack.api()
    expected = await whole(client, ask(messages=TURNS, max_tokens=20))
    first = await create(client, "say one", instructions="Not carried over.")
    second = add_up_response(
        await stream(other, RESPONSES, respond("say two", previous_response_id=first["id"]))
    )
    assert (await client.get(f"{RESPONSES}/{second['id']}")).json() == second

    referring = [TURNS[0], reference_to(first), TURNS[2], {"id": second["output"][0]["id"]}, TURNS[4]]
    assert text_of(await create(other, referring, max_output_tokens=20)) == expected.text
    await client.delete(f"{RESPONSES}/{first['id']}")
    third = await create(client, "Go on.", previous_response_id=second["id"], max_output_tokens=20)
    assert text_of(third) == expected.text


async def uses_of(client, stored):
    path = f"{RESPONSES}/{stored['id']}"
    responses = [
        await client.post(RESPONSES, json=respond("say a", previous_response_id=stored["id"])),
        await client.post(RESPONSES, json=respond([reference_to(stored), TURNS[0]])),
        await client.get(path),
        await client.get(f"{path}/input_items"),
        await client.delete(path),
    ]
    return [response.status_code for response in responses]


UNKNOWN = [400, 404, 404, 404, 404]


async def test_only_the_key_that_made_a_response_sees_it(stack):
    await stack.worker()
    client = await stack.api(api_key=["ada", "bob"])
    client.headers["x-api-key"] = "ada"
    stored = await create(client, "say one")
    client.headers["x-api-key"] = "bob"
    assert await uses_of(client, stored) == UNKNOWN
    client.headers["x-api-key"] = "ada"
    assert await uses_of(client, stored) == [200] * 5
    assert await uses_of(client, stored) == UNKNOWN


async def test_without_store_nothing_is_kept(stack, client):
    assert await uses_of(client, await create(client, "say one", store=False)) == UNKNOWN
    assert not await stack.redis.keys("*response*") + await stack.redis.keys("*stored*")


async def test_a_response_expires_with_all_that_points_at_it(stack):
    await stack.worker()
    client = await stack.api(response_ttl=1)
    stored = await create(client, "say one")
    assert len(await stack.redis.keys("*stored*")) == 2

    async def is_gone():
        return not await stack.redis.keys("*response*") + await stack.redis.keys("*stored*")

    await until(is_gone)
    assert await uses_of(client, stored) == UNKNOWN


async def test_past_its_quota_a_key_loses_its_oldest_responses_and_no_other_key_does(stack):
    await stack.worker()
    client = await stack.api(response_quota_mb=0.04, api_key=["ada", "bob"])
    client.headers["x-api-key"] = "bob"
    bobs = await create(client, "say one")
    client.headers["x-api-key"] = "ada"
    noise = {"noise": random.Random(0).randbytes(10_000).hex()}
    ids = [(await create(client, "say a", metadata=noise))["id"] for _ in range(5)]
    assert [(await client.get(f"{RESPONSES}/{id_}")).status_code for id_ in ids] == [404, 404, 200, 200, 200]
    assert (await client.get(f"{RESPONSES}/{bobs['id']}", headers={"x-api-key": "bob"})).status_code == 200


async def test_input_items_are_listed_in_pages(client):
    first = await create(client, [turn | {"id": "same"} for turn in TURNS[:3]])
    path = (
        f"{RESPONSES}/{(await create(client, 'say x', previous_response_id=first['id']))['id']}/input_items"
    )
    pages = [(await client.get(path, params={"limit": 2, "order": "asc"})).json()]
    while pages[-1]["has_more"]:
        pages.append(
            (
                await client.get(path, params={"limit": 2, "order": "asc", "after": pages[-1]["last_id"]})
            ).json()
        )
    items = [item for page in pages for item in page["data"]]
    assert [item["content"][0]["text"] for item in items] == ["say one", "one", "say two", "two", "say x"]
    assert (await client.get(path)).json()["data"] == items[::-1]
    assert text_of(await create(client, [{"type": "item_reference", "id": items[-1]["id"]}])) == "x"
    assert (await client.get(path, params={"after": "nothing"})).json()["error"]["param"] == "after"


async def test_references_cannot_swell_a_request_past_the_limits(client, monkeypatch):
    stored = await create(client, "say " + "a" * 200)
    monkeypatch.setattr(history, "MAX_BODY_BYTES", 2000)
    response = await client.post(RESPONSES, json=respond([reference_to(stored)] * 10))
    assert response.status_code == 400 and "stored items" in response.text


async def test_only_a_background_response_is_cancelled_or_streamed_again(client):
    path = f"{RESPONSES}/{(await create(client, 'say one'))['id']}"
    assert (await client.post(f"{path}/cancel")).status_code == 400
    assert (await client.get(path, params={"stream": True})).status_code == 400
    assert (await client.get(f"{RESPONSES}/resp_*")).status_code == 404


# What version 1 put into Redis. These literals stay as they are for as long as it must be read.
JOB_ID = "ab" * 16
RESPONSE = (
    b'{"id":"resp_abababababababababababababababab","object":"response","status":"completed","background":false,'
    b'"model":"m","reasoning":{"effort":null,"summary":null},"output":[{"id":"msg_ababababababababababababababababo0",'
    b'"type":"message","status":"completed","role":"assistant","content":[{"type":"output_text","text":"two"}]}]}'
)
INPUT = (
    b'[{"id":"a","type":"message","status":"completed","role":"user",'
    b'"content":[{"type":"input_text","text":"say one"}]},'
    b'{"id":"b","type":"reasoning","status":"completed","content":[],"summary":[{"type":"summary_text","text":"Hm."}]},'
    b'{"id":"c","type":"function_call","status":"completed","call_id":"k","name":"f","arguments":"{}"},'
    b'{"id":"d","type":"function_call_output","status":"completed","call_id":"k","output":"7"}]'
)


@pytest.mark.parametrize("version", [1, 4])
async def test_version_1_is_read_and_a_newer_one_is_not_guessed_at(stack, client, version):
    fields = {"version": version, "response": zlib.compress(RESPONSE), "input": zlib.compress(INPUT)}
    await stack.redis.hset(f"{keys.RESPONSE}anonymous:{JOB_ID}", mapping=fields)
    body = respond("Go on.", previous_response_id=f"resp_{JOB_ID}", max_output_tokens=20)
    reply = (await client.post(RESPONSES, json=body)).json()
    if version == 4:
        assert reply["error"]["code"] == "unsupported_format"
        return
    call = {"role": "assistant", "tool_calls": [{"id": "k", "function": {"name": "f", "arguments": "{}"}}]}
    messages = [TURNS[0], call, {"role": "tool", "tool_call_id": "k", "content": "7"}, *TURNS[3:]]
    assert text_of(reply) == (await whole(client, ask(messages=messages, max_tokens=20))).text
