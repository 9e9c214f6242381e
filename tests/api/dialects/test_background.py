import asyncio

import pytest

from api.dialects.common import reply
from shared.protocol.timers import Timers
from shared.redis import keys
from tests.support.chat import SCRIPTED, until
from tests.support.dialects import RESPONSES, add_up_response, events_in, first_events, respond, text_of
from tests.support.scripted import one_token_every

LONG = respond(background=True, max_output_tokens=4000, ignore_eos=True)


@pytest.fixture(autouse=True)
def hurry(stack, monkeypatch):
    monkeypatch.setattr(reply, "KEEP_ALIVE_S", 0.05)
    stack.timers = Timers(watchdog_s=0.05, silence_s=0.5)


async def begin(client, body):
    response = (await client.post(RESPONSES, json=body)).json()
    assert (response["status"], response["output"]) == ("queued", [])
    return f"{RESPONSES}/{response['id']}"


async def poll(client, path, is_ready=lambda response: response["status"] not in ("queued", "in_progress")):
    async def ready():
        response = (await client.get(path)).json()
        return is_ready(response) and response

    return await until(ready)


async def follow(client, path, after=-1):
    return events_in((await client.get(path, params={"stream": True, "starting_after": after})).text)


async def test_a_stream_is_resumed_from_another_pod_after_any_event(stack):
    await stack.worker(**one_token_every(0.03))
    first, second = await stack.api(), await stack.api()
    body = respond("say " + "abc " * 8, background=True, stream=True)
    seen = await first_events(first, "POST", RESPONSES, 7, json=body)
    path = f"{RESPONSES}/{seen[0]['response']['id']}"
    rest, *copies = await asyncio.gather(follow(second, path, 6), follow(second, path), follow(first, path))
    events = seen + rest
    assert copies == [events, events]
    assert [event["type"] for event in events[:3]] == [
        "response.created",
        "response.queued",
        "response.in_progress",
    ]
    assert add_up_response(events) == (await second.get(path)).json()
    assert text_of(events[-1]["response"]).strip() == ("abc " * 8).strip()
    for after in range(0, len(events), 3):
        assert await follow(first, path, after) == events[after + 1 :]


async def test_its_log_lives_as_long_as_it_does_and_goes_with_it(stack):
    await stack.worker()
    client = await stack.api(response_ttl=100_000)
    path = await begin(client, respond("say one", background=True))
    done = await poll(client, path)
    (log,) = await stack.redis.keys(keys.LOG + "*")
    assert await stack.redis.ttl(log) > 99_000
    assert -1 not in [await stack.redis.ttl(key) for key in await stack.redis.keys()]
    assert (await client.post(f"{path}/cancel")).json() == done

    going_on = respond("say two", previous_response_id=done["id"], store=False)
    assert (await client.post(RESPONSES, json=going_on)).json()["usage"]["input_tokens"] > 50
    await client.delete(path)
    assert not await stack.redis.exists(log, keys.DETACHED, keys.STORED + "anonymous")
    assert await stack.redis.hgetall(keys.STORED_BYTES + "anonymous") == {b"total": b"0"}


async def test_cancelling_frees_the_slot_and_ends_the_streams(stack):
    await stack.worker(slots=1, step_s=0.01)
    client, other = await stack.api(), await stack.api()
    running, queued = await begin(client, LONG), await begin(client, LONG)
    following = asyncio.create_task(follow(client, running))
    unfinished = await poll(client, running, text_of)
    refusal = await client.post(RESPONSES, json=respond(previous_response_id=unfinished["id"]))
    assert "has not finished" in refusal.text

    assert (await other.post(f"{queued}/cancel")).json()["status"] == "cancelled"
    cancelled = (await other.post(f"{running}/cancel")).json()
    assert (cancelled["status"], cancelled["output"][0]["status"]) == ("cancelled", "incomplete")
    events = await following
    assert events[-1]["error"]["code"] == "cancelled"
    assert "".join(event.get("delta", "") for event in events) == text_of(cancelled)
    assert text_of((await client.post(RESPONSES, json=respond("say next"))).json()) == "next"
    assert (await client.get(running)).json() == cancelled


async def test_another_key_cannot_cancel_or_follow(stack):
    client = await stack.api(declare_model=[SCRIPTED], api_key=["ada", "bob"])
    client.headers["x-api-key"] = "ada"
    path = await begin(client, LONG)
    client.headers["x-api-key"] = "bob"
    tries = [client.post(f"{path}/cancel"), client.delete(path), client.get(path, params={"stream": True})]
    assert [response.status_code for response in await asyncio.gather(*tries)] == [404] * 3
    await stack.until_jobs(waiting=1, running=0)


async def test_it_waits_no_longer_than_any_request_though_nobody_watches(stack):
    client = await stack.api(declare_model=[SCRIPTED], queue_timeout=0.3)
    path = await begin(client, LONG)
    await stack.until_jobs(waiting=0, running=0)
    failed = (await client.get(path)).json()
    assert failed["status"] == "failed" and "No worker" in failed["error"]["message"]
    *_, error, last = await follow(client, path)
    assert (error["code"], last["response"]) == ("no_worker", failed)


async def test_the_timeout_spares_a_running_one(stack):
    await stack.worker(**one_token_every(0.07))
    client = await stack.api(queue_timeout=1.5)
    path = await begin(client, LONG | {"max_output_tokens": 40})
    assert (await poll(client, path))["usage"]["output_tokens"] == 40


@pytest.mark.parametrize("ending", ["finishes", "is deleted"])
async def test_its_tokens_are_charged_once(stack, ending):
    await stack.worker(step_s=0.1)
    client, _ = await stack.api(tokens_per_minute=60), await stack.api(tokens_per_minute=60)
    path = await begin(
        client, LONG | {"input": "x" * 100, "max_output_tokens": 9 if ending == "finishes" else 999}
    )
    if ending == "is deleted":
        await poll(client, path, text_of)
        await client.delete(path)
    debt = keys.RATE + "tokens:anonymous"

    async def is_settled():
        return not await stack.redis.exists(keys.DETACHED)

    await until(is_settled)
    assert 100 < await stack.redis.ttl(debt) < 230  # A second for each token. Twice would be above 238.
    assert (await client.post(RESPONSES, json=LONG)).status_code == 429


async def test_a_job_that_redis_lost_has_failed(stack):
    client = await stack.api(declare_model=[SCRIPTED])
    path = await begin(client, LONG)
    await stack.redis.delete(*await stack.redis.keys(keys.STATE + "*"))
    assert (await client.get(path)).json()["status"] == "failed"
    assert (await follow(client, path))[-2]["code"] == "state_lost"


async def test_a_stream_in_the_foreground_is_kept_alive_with_real_events(stack):
    client = await stack.api(declare_model=[SCRIPTED])
    events = await first_events(client, "POST", RESPONSES, 4, json=respond(stream=True))
    assert [event["type"] for event in events] == ["response.created", *["response.in_progress"] * 3]
    await stack.until_jobs(waiting=0, running=0)


@pytest.mark.parametrize("entry", [b'1 0 [{"type":"from_the_future"}]', b"1 0 []", b"\xff"])
async def test_an_event_that_cannot_be_decoded_fails_only_its_own_job(stack, entry):
    stack.timers = Timers(watchdog_s=0.05)
    client = await stack.api(declare_model=[SCRIPTED], queue_timeout=2)
    path = await begin(client, LONG)
    await stack.redis.xadd(keys.LOG + path.rpartition("_")[2], {"entry": entry}, "1-0")

    async def is_settled():
        return not await stack.redis.exists(keys.DETACHED)

    await until(is_settled)
    response = (await client.get(path)).json()
    assert response["status"] == "failed" and "cannot read" in response["error"]["message"]
