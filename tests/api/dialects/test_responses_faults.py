from redis.exceptions import ConnectionError

from api.dialects.common import reply
from api.dialects.responses.store import ResponseStore
from shared.redis import keys
from tests.support.batches import ended, line, ok, results, submit
from tests.support.chat import SCRIPTED, until
from tests.support.dialects import RESPONSES, events_in, respond, text_of


async def test_a_stream_that_has_waited_names_its_own_field_in_an_error(stack, monkeypatch):
    monkeypatch.setattr(reply, "KEEP_ALIVE_S", 0.01)
    client = await stack.api(declare_model=[SCRIPTED])
    async with client.stream("POST", RESPONSES, json=respond("x" * 5000, stream=True)) as response:
        await stack.worker()
        error = events_in((await response.aread()).decode())[-2]
    assert error["param"] == "input" and "messages" not in error["message"]


async def test_a_background_response_that_cannot_be_saved_is_cancelled(stack, monkeypatch):
    async def fail(*_):
        raise ConnectionError

    monkeypatch.setattr(ResponseStore, "save", fail)
    client = await stack.api(declare_model=[SCRIPTED])
    assert (await client.post(RESPONSES, json=respond(background=True))).status_code == 503
    await stack.until_jobs(waiting=0, running=0)


async def test_a_batchs_answer_outlives_the_response_that_it_went_on_from(stack):
    shutdown = await stack.worker()
    client = await stack.api(declare_model=[SCRIPTED])
    first = ok(await client.post(RESPONSES, json=respond("say one")))
    shutdown.ask(0)

    async def has_left():
        return not await stack.workers()

    await until(has_left)
    body = respond("say two", previous_response_id=first["id"])
    batch = await submit(client, [line("a", body, RESPONSES)], RESPONSES)
    await until(lambda: stack.redis.hlen(f"{keys.LINES}anonymous:{batch['id']}"))
    ok(await client.delete(f"{RESPONSES}/{first['id']}"))
    await stack.worker()
    answers, errors = await results(client, await ended(client, batch))
    assert (text_of(answers["a"]["response"]["body"]), errors) == ("two", {})
