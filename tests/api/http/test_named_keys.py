import random

from prometheus_client.parser import text_string_to_metric_families

from shared.protocol.timers import Timers
from shared.redis import keys
from shared.redis.named_keys import NamedKey, digest_of, new_secret, put_key, read_key, remove_key, tenant_of
from tests.support.batches import ended, ok, once, results, sayings, send_file, submit
from tests.support.chat import PATH, SCRIPTED, ask, until, whole


async def add(stack, name, **fields):
    secret = new_secret()
    key = NamedKey(name=name, digest=digest_of(secret.encode()), created=1, **fields)
    assert await put_key(stack.scripts, key, replaces=None)
    return {"x-api-key": secret}


async def requests_seen(client, key):
    families = text_string_to_metric_families((await client.get("/metrics", headers=key)).text)
    (family,) = [family for family in families if family.name == "llamarelay_key_requests"]
    return {sample.labels["key"]: sample.value for sample in family.samples}


async def test_a_pod_that_asks_for_keys_stays_closed_when_redis_loses_them(stack):
    stack.timers = Timers(watchdog_s=0.05)
    client, ann = await stack.api(require_key=True), await add(stack, "ann")
    assert (await client.get("/v1/models", headers=ann)).status_code == 200
    await stack.redis.flushall()

    async def is_refused():
        return (await client.get("/v1/models", headers=ann)).status_code == 401

    await until(is_refused)
    assert (await client.get("/v1/models")).status_code == 401


async def test_a_key_with_a_restriction_from_a_newer_version_is_refused(stack):
    client, ann = await stack.api(require_key=True), await add(stack, "ann")
    record = await stack.redis.hget(keys.NAMED_KEYS, tenant_of("ann"))
    await stack.redis.hset(keys.NAMED_KEYS, tenant_of("ann"), record[:-1] + b',"expires":1}')
    assert (await client.get("/v1/models", headers=ann)).json()["error"]["code"] == "unsupported_format"


async def test_a_keys_own_limit_stands_in_place_of_the_pods(stack):
    await stack.worker()
    client = await stack.api(require_key=True, requests_per_minute=2)
    for limit, admitted in [(None, 2), (1, 1), (0, 3)]:
        key = await add(stack, str(limit), requests_per_minute=limit)
        statuses = [(await client.post(PATH, json=ask("say x"), headers=key)).status_code for _ in range(3)]
        assert statuses == [200] * admitted + [429] * (3 - admitted)


async def test_a_key_sees_and_uses_only_its_models_also_in_a_batch(stack):
    await stack.worker()
    await stack.worker(name="small")
    client = await stack.api(require_key=True)
    ok(await client.post(PATH, json=ask("say x"), headers=await add(stack, "bob")))
    client.headers.update(await add(stack, "ann", models=["small"]))
    assert [model["id"] for model in ok(await client.get("/v1/models"))["data"]] == ["small"]
    assert SCRIPTED not in (await client.get("/status")).text + (await client.get("/metrics")).text
    assert (await whole(client, ask("say x", model="small"))).text == "x"
    assert ok(await client.post(PATH, json=ask("say x", model="")))["model"] == "small"
    assert (await whole(client, ask())).error["code"] == "model_not_allowed"
    background = {"model": SCRIPTED, "input": "x", "background": True}
    assert (await client.post("/v1/responses", json=background)).status_code == 403
    batch = await ended(client, await submit(client, sayings(1)))
    assert batch["errors"]["data"][0]["code"] == "model_not_allowed"


async def test_only_admins_see_the_usage_of_others(stack):
    await stack.worker()
    client = await stack.api(api_key=["own"])
    ann, boss = await add(stack, "ann"), await add(stack, "boss", admin=True)
    client.headers.update(ann)
    await whole(client, ask("say x"))
    ok(await client.post("/tokenize", json={"prompt": "not usage"}))
    await ended(client, await submit(client, sayings(2)))
    assert await requests_seen(client, ann) == {"ann": 3}
    for admin in (boss, {"x-api-key": "own"}):
        assert await requests_seen(client, admin) == {"ann": 3, "boss": 0}
    assert await requests_seen(await stack.api(), {}) == {}


async def test_only_admins_say_how_long_a_model_stays_loaded(stack):
    await stack.worker()
    client = await stack.api(require_key=True)
    ann, boss = await add(stack, "ann"), await add(stack, "boss", admin=True)

    async def generate(key, **fields):
        reply = await client.post("/api/generate", json={"model": SCRIPTED, **fields}, headers=key)
        noted = await stack.redis.hget(keys.MODEL + SCRIPTED, "keep_alive")
        return reply.status_code, reply.headers.get("x-llamarelay-ignored"), noted and float(noted)

    assert await generate(boss, keep_alive=60) == (200, None, 60)
    assert await generate(ann, keep_alive=0) == (403, None, 60)
    assert await generate(ann, keep_alive=1) == (200, "keep_alive", 60)
    assert await generate(ann, keep_alive=0, prompt="say x") == (200, "keep_alive", 60)
    assert await generate(boss, keep_alive=0) == (200, None, 0)


async def test_revoking_a_key_stops_its_batch(stack):
    stack.timers = Timers(watchdog_s=0.05)
    client = await stack.api(require_key=True, declare_model=[SCRIPTED])
    client.headers.update(await add(stack, "ann"))
    batch = await once(client, await submit(client, sayings(2)), lambda now: now["status"] == "in_progress")
    await remove_key(stack.scripts, "ann")

    async def has_stopped():
        return not await stack.redis.exists(keys.BATCHES)

    await until(has_stopped)
    client.headers.update(await add(stack, "ann"))
    output, errors = await results(client, await ended(client, batch))
    assert (output, len(errors)) == ({}, 2)


async def test_taking_a_model_from_a_key_stops_its_batch(stack):
    stack.timers = Timers(watchdog_s=0.05)
    client = await stack.api(require_key=True, declare_model=[SCRIPTED])
    client.headers.update(await add(stack, "ann"))
    batch = await once(client, await submit(client, sayings(2)), lambda now: now["status"] == "in_progress")
    old = await read_key(stack.scripts, tenant=tenant_of("ann"))
    assert await put_key(stack.scripts, old.model_copy(update={"models": ["small"]}), replaces=old)
    batch = await ended(client, batch)
    assert (batch["errors"]["data"][0]["code"], batch["request_counts"]["failed"]) == ("model_not_allowed", 2)


async def test_a_key_that_fills_the_file_quota_leaves_the_others_their_share(stack):
    client, data = (
        await stack.api(api_key=["one", "two"], file_quota_mb=1),
        random.Random(0).randbytes(100_000),
    )

    async def fill(key):
        client.headers.update(key)
        count = 0
        while (reply := await send_file(client, data)).is_success:
            count += 1
        assert reply.json()["error"]["code"] == "storage_quota_exceeded"
        return count

    # Uploads may take three quarters of a quota.
    assert [await fill({"x-api-key": key}) for key in ("one", "two")] == [7, 3]
    assert await fill(await add(stack, "ann", file_quota_mb=0.3)) == 2
