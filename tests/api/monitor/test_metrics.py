import asyncio

from prometheus_client.parser import text_string_to_metric_families
from redis.exceptions import ConnectionError

from api.monitor import routes
from api.relay.timings import Timings
from shared.protocol.events import Delta, Started, Usage
from tests.support.chat import PATH, SCRIPTED, ask, exactly, midway, streamed, until, whole


async def scrape(client):
    """Returns a function that sums a series over its other labels."""
    families = text_string_to_metric_families((await client.get("/metrics")).text)
    samples = [sample for family in families for sample in family.samples]

    def value(name, **labels):
        found = [
            s.value for s in samples if s.name == f"llamarelay_{name}" and labels.items() <= s.labels.items()
        ]
        return sum(found) if found else None

    return value


async def test_a_pod_counts_its_own_requests_and_reports_the_whole_fleet(stack):
    await stack.worker(slots=3, step_s=0.01)
    used, idle = await stack.api(), await stack.api()
    body = exactly(10, "A prompt that is long enough to be worth keeping in the cache. " * 3)
    outcomes = [await whole(used, body), await streamed(used, {**body, "n": 2})]

    value = await scrape(used)
    assert value("requests_total", route=PATH, status="200") == 2
    assert value("prompt_tokens_total", model=SCRIPTED) == sum(outcome.tokens[0] for outcome in outcomes)
    assert value("cached_tokens_total") == outcomes[1].cached_tokens > 0
    assert value("completion_tokens_total") == 30
    for histogram in ("queue_wait", "first_token", "inter_token"):
        assert value(f"{histogram}_seconds_count") == 2
    assert 0 < value("queue_wait_seconds_sum") <= value("first_token_seconds_sum")
    assert (value("open_requests"), value("cancellations_total"), value("errors_total")) == (0, 0, None)

    async def has_heard():
        return (await scrape(idle))("fleet_generated_tokens_total") == 30

    await until(has_heard)
    value = await scrape(idle)
    assert (value("completion_tokens_total"), value("fleet_workers"), value("fleet_slots")) == (0, 1, 3)


async def test_queues_takeovers_and_cancellations_are_seen(stack):
    first = await stack.worker(slots=1, step_s=0.02)
    client = await stack.api()
    running, outcome = await midway(client, exactly(2000), chunks=3)
    waiting = asyncio.create_task(whole(client, ask("say hi")))
    await stack.until_jobs(waiting=1, running=1)
    value = await scrape(client)
    assert (value("fleet_waiting_jobs"), value("fleet_running_jobs"), value("open_requests")) == (1, 1, 2)

    await stack.worker(slots=2, step_s=0.02)
    first.ask(0)
    await until(lambda: len(outcome.workers) == 2)
    running.cancel()
    await waiting
    await stack.until_jobs(waiting=0, running=0)
    value = await scrape(client)
    assert (value("takeovers_total"), value("cancellations_total")) == (1, 1)
    assert value("prompt_tokens_total") == 2 * (await waiting).tokens[0] - len("say hi") + len("Hello")


async def test_an_error_inside_a_stream_is_counted(stack, monkeypatch):
    monkeypatch.setattr("api.dialects.common.reply.KEEP_ALIVE_S", 0.01)
    client = await stack.api(declare_model=[SCRIPTED], queue_timeout=0.1)
    assert (await streamed(client, ask())).status == 200
    value = await scrape(client)
    assert (value("errors_total", code="no_worker"), value("cancellations_total")) == (1, 0)
    assert (value("queue_wait_seconds_count"), value("first_token_seconds_count")) == (1, 0)


async def test_no_text_of_a_client_becomes_a_label(client):
    await whole(client, ask(model="MARK"))
    for path in ("/MARK", "/v1/models/MARK", "/static/MARK"):
        assert (await client.get(path)).status_code == 404
    assert "MARK" not in (await client.get("/metrics")).text
    assert (await scrape(client))("errors_total", code="model_not_found") == 2


async def test_a_pod_reports_on_itself_while_redis_is_away(client, monkeypatch):
    async def fail(_):
        raise ConnectionError

    await whole(client, exactly(3))
    monkeypatch.setattr(routes, "visible_models", fail)
    value = await scrape(client)
    assert (value("redis_up"), value("completion_tokens_total"), value("fleet_workers")) == (0, 3, None)
    assert (await client.get("/status")).status_code == 503


async def test_only_the_page_itself_needs_no_key(stack):
    client = await stack.api(api_key=["sesame"])
    expected = {
        "/": 200,
        "/static/main.js": 200,
        "/docs": 200,
        "/openapi.json": 401,
        "/status": 401,
        "/metrics": 401,
        "/static/%2e%2e/status": 401,
    }
    assert {path: (await client.get(path)).status_code for path in expected} == expected


def test_the_pace_is_that_of_one_choice_after_the_first_entry(monkeypatch):
    timings = Timings(submitted=10)
    entries = {
        11: [Started("a", "", 5)],
        12: [Delta(0, [1, 2]), Delta(1, [1])],
        13: [Delta(0, [3]), Delta(1, [2]), Delta(0, [4])],
        14: [Delta(0, [5, 6])],
        20: [Delta(1, [3]), Usage(5, 9)],
    }
    for now, events in entries.items():
        monkeypatch.setattr("time.monotonic", lambda now=now: now)
        timings.record(events)
    monkeypatch.undo()
    assert (timings.wait_s, timings.first_token, timings.inter_token_s) == (1, 12, 0.5)


async def test_counting_tokens_is_not_counted_as_a_prompt(client):
    assert (await client.post("/tokenize", json={"prompt": "Hello"})).is_success
    assert f'llamarelay_prompt_tokens_total{{model="{SCRIPTED}"}} 0.0' in (await client.get("/metrics")).text
