"""No request's schemas take more than its budget, come before a cheaper refusal, or hold up another key."""

import asyncio
import threading
from functools import partial

import pytest

from shared.errors import RelayError
from shared.limits.budget import Budget, checkpoint
from shared.schemas import check_schema
from tests.support.batches import line, run_batch
from tests.support.chat import PATH, SCRIPTED, as_format, as_tool, ask, until, whole

TEXT = {"type": "string"}
ENDLESS = {"title": "endless"}
COSTLY, OTHER = {"x-api-key": "costly"}, {"x-api-key": "other"}


class Checks:
    """Watches the pod's checks of schemas. That of ENDLESS goes on until it is stopped."""

    def __init__(self):
        self.count = 0
        self.stopped_by = []

    def __call__(self, schema, **options):
        self.count += 1
        try:
            while schema == ENDLESS:
                threading.Event().wait(0.01)
                checkpoint()
        except RelayError as error:
            self.stopped_by.append(error.status)
            raise
        check_schema(schema, **options)


@pytest.fixture
def checks(monkeypatch):
    checks = Checks()
    monkeypatch.setattr("api.dialects.common.admission.schemas.check_schema", checks)
    return checks


async def test_schemas_are_checked_only_after_the_cheap_refusals(stack, checks):
    client = await stack.api(declare_model=[SCRIPTED], requests_per_minute=2, max_queue=1)
    assert (await whole(client, ask(model="unknown", tools=[as_tool(ENDLESS)]))).status == 404
    assert (await whole(client, ask(response_format=as_format({"type": "text"})))).status == 400
    waiting = asyncio.create_task(whole(client, ask(max_tokens=1)))
    await stack.until_jobs(waiting=1, running=0)
    assert (await whole(client, ask(tools=[as_tool(ENDLESS)]))).error["code"] == "queue_full"
    await stack.worker()
    await waiting
    # The refused schema was one of the two requests.
    assert (await whole(client, ask(tools=[as_tool(ENDLESS)]))).error["code"] == "rate_limit_exceeded"
    assert checks.count == 1


async def test_one_keys_schemas_hold_up_no_other_key_and_stop_when_its_client_leaves(stack, checks):
    await stack.worker()
    client = await stack.api(api_key=["costly", "other"])
    body = ask(tools=[as_tool(ENDLESS)])
    costly = [asyncio.create_task(client.post(PATH, json=body, headers=COSTLY)) for _ in range(40)]
    await until(lambda: checks.count)
    large = ask(max_tokens=1, tools=[as_tool({"properties": {"a": TEXT}})], padding="x" * 100_000)
    assert (await whole(client, large, headers=OTHER)).status == 200
    stored = await client.post("/v1/responses", json={"model": SCRIPTED, "input": "say hi"}, headers=OTHER)
    assert stored.status_code == 200
    assert checks.count == 2
    for request in costly:
        request.cancel()
    await until(lambda: checks.stopped_by)
    assert (await whole(client, large, headers=COSTLY)).status == 200
    assert set(checks.stopped_by) == {499}


async def test_a_tool_list_past_the_budget_is_a_400(client, monkeypatch):
    monkeypatch.setattr("api.http.resources.Budget", partial(Budget, 0.3))
    uris = [{"type": "string", "format": "uri", "maxLength": 100 + n} for n in range(512 * 30)]
    tools = [as_tool({"properties": dict(enumerate(uris[n::512]))}, f"t{n}") for n in range(512)]
    outcome = await whole(client, ask(tools=tools))
    assert (outcome.status, outcome.error["code"]) == (400, "request_too_complex")


async def test_120_tools_of_a_usual_size_pass(stack):
    tools = []
    for n in range(120):
        row = {"properties": {"path": TEXT, f"line{n}": {"type": "integer", "minimum": 1}}}
        parts = {"url": TEXT | {"format": "uri"}, "state": {"enum": ["a", "b"]}, "rows": {"items": row}}
        parts["note"] = {"anyOf": [TEXT, {"type": "null"}]}
        tools.append(as_tool({"properties": parts, "required": ["url"]}, f"t{n}"))
    client = await stack.api(declare_model=[SCRIPTED])
    request = asyncio.create_task(whole(client, ask(tools=tools)))
    await stack.until_jobs(waiting=1, running=0)
    assert not request.done()
    request.cancel()


async def test_huge_patterns_fail_only_their_own_request_or_line(client):
    strings = {f"p{n}": TEXT | {"pattern": f"^[a-z]{{{190_000 + n}}}$"} for n in range(45)}
    schema = {"properties": strings, "required": list(strings)}
    bodies = [ask(response_format=as_format(schema)), ask("say fine")]
    assert "longer than the limit" in (await whole(client, bodies[0])).error["message"]
    assert (await whole(client, ask(response_format=as_format({"properties": strings})))).status == 200
    output, errors = await run_batch(client, [line(f"n{n}", body) for n, body in enumerate(bodies)])
    assert (list(errors), list(output)) == (["n0"], ["n1"])


async def test_an_answer_that_could_never_be_finished_is_a_400(client):
    schema = {"type": "array", "items": {"const": 1}, "minItems": 100_000}
    outcome = await whole(client, ask(response_format=as_format(schema)))
    assert outcome.status == 400
    assert "'minItems' at #" in outcome.error["message"]


async def test_a_small_request_that_names_a_large_stored_one_waits_for_memory(stack, monkeypatch):
    monkeypatch.setattr("api.http.resources.MAX_WAIT_S", 0.1)
    client = await stack.api(request_memory_mb=1, declare_model=["idle"])
    first = await client.post(
        "/v1/responses", json={"model": "idle", "input": "{" * 70_000, "background": True}
    )
    items = f"/v1/responses/{first.json()['id']}/input_items"
    assert (await client.get(items)).status_code == 200
    holder = asyncio.create_task(whole(client, ask(model="idle", padding=[{}] * 2000)))
    await stack.until_jobs(waiting=2, running=0)
    assert (await client.get(items)).status_code == 429
    holder.cancel()
