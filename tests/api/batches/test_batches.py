import asyncio
import threading
import time
from random import Random
from types import SimpleNamespace

import numpy as np

from api.batches.check import Findings, check_input
from api.batches.record import Problem
from api.batches.step import BatchStep
from api.batches.transaction import Transaction
from shared.redis import keys
from tests.support.batches import (
    ended,
    has_answered,
    line,
    ok,
    once,
    results,
    run_batch,
    sayings,
    send_file,
    submit,
    text_of,
)
from tests.support.chat import PATH, SCRIPTED, ask, exactly, until, whole
from tests.support.dialects import validator
from tests.support.embedder import EMBEDDINGS, embed, vector_of, vectors_in
from worker.serving.prepare import prepare

ENDLESS = exactly(4000)


async def test_each_line_gets_what_the_same_request_gets_by_itself(client):
    bodies = {"a": ask("say one"), "b": exactly(20, n=2, logprobs=True), "c": ask(temperature=9)}
    bodies |= {"d": ask("x" * 5000), "e": ask(stream=True)}
    batch = await submit(client, [line(*pair) for pair in bodies.items()], metadata={"k": "v"})
    assert (batch["status"], batch["expires_at"] - batch["created_at"]) == ("validating", 86_400)
    batch = await ended(client, batch)
    output, errors = await results(client, batch)
    assert (batch["status"], batch["model"], batch["metadata"]) == ("completed", SCRIPTED, {"k": "v"})
    assert batch["created_at"] <= batch["in_progress_at"] <= batch["finalizing_at"] <= batch["completed_at"]

    alone = {name: await client.post(PATH, json=bodies[name]) for name in "abcd"}
    for name, result in output.items():
        assert (result["response"]["status_code"], result["error"]) == (200, None)
        assert result["response"]["body"]["choices"] == alone[name].json()["choices"]
    for name in "cd":
        assert (errors[name]["response"]["status_code"], errors[name]["response"]["body"]) == (
            400,
            alone[name].json(),
        )
        assert errors[name]["error"]["message"] == alone[name].json()["error"]["message"]
    assert errors["e"]["response"]["body"]["error"]["param"] == "stream"
    assert batch["usage"]["total_tokens"] == sum(alone[name].json()["usage"]["total_tokens"] for name in "ab")


async def test_the_other_endpoints(stack, client):
    await stack.worker(embeds=True)
    ask_for = {"model": SCRIPTED, "input": "say hi"}
    bodies = {
        "ok": {**ask_for, "store": True},
        "plain": ask_for,
        "long": {**ask_for, "input": "x" * 5000},
        "later": {**ask_for, "background": True},
    }
    output, errors = await run_batch(
        client, [line(*b, "/v1/responses") for b in bodies.items()], "/v1/responses"
    )
    response = output["ok"]["response"]["body"]
    assert response["output"][0]["content"][0]["text"] == "hi"
    assert ok(await client.get(f"/v1/responses/{response['id']}")) == response
    assert (await client.get(f"/v1/responses/{output['plain']['response']['body']['id']}")).status_code == 404
    params = {name: error["response"]["body"]["error"]["param"] for name, error in errors.items()}
    assert params == {"long": "input", "later": "background"}

    body = {"model": SCRIPTED, "prompt": ["a", "b"], "max_tokens": 5, "seed": 1}
    output, _ = await run_batch(client, [line("c", body, "/v1/completions")], "/v1/completions")
    assert (
        output["c"]["response"]["body"]["choices"]
        == ok(await client.post("/v1/completions", json=body))["choices"]
    )

    output, _ = await run_batch(client, [line("e", embed(["a", "b"] * 1024), EMBEDDINGS)], EMBEDDINGS)
    vectors = vectors_in(output["e"]["response"]["body"])
    np.testing.assert_allclose(vectors, [vector_of("a"), vector_of("b")] * 1024, atol=1e-6)


async def test_replies_have_the_published_shapes(client, reference):
    begun = await submit(client, [*sayings(1), line("bad", ask(n=0))], metadata={"a": "b"})
    done = await ended(client, begun)
    failed = await ended(client, await submit(client, b"?"))
    stopping = await submit(client, [line("a", ENDLESS)])
    stopping = ok(await client.post(f"/v1/batches/{stopping['id']}/cancel"))
    for shape, body in [
        *(("Batch", batch) for batch in (begun, done, failed, stopping, await ended(client, stopping))),
        ("ListBatchesResponse", ok(await client.get("/v1/batches"))),
        ("ListFilesResponse", ok(await client.get("/v1/files"))),
        ("ListFilesResponse", ok(await client.get("/v1/files?purpose=vision"))),
        ("OpenAIFile", ok(await client.get(f"/v1/files/{done['error_file_id']}"))),
        ("CreateChatCompletionResponse", (await results(client, done))[0]["n0"]["response"]["body"]),
        ("DeleteFileResponse", ok(await client.delete(f"/v1/files/{done['output_file_id']}"))),
    ]:
        validator(reference, shape).validate(body)


async def stuck_after_two(stack, **options):
    """A batch that has two answers, and a great deal left."""
    await stack.worker(step_s=0.005, slots=2)
    client = await stack.api(**options)
    batch = await submit(client, [*sayings(2), *(line(f"x{n}", ENDLESS) for n in range(300))])
    return client, await once(client, batch, has_answered(2))


async def check_stopped(stack, client, batch, status, code):
    batch = await ended(client, batch)
    output, errors = await results(client, batch)
    assert batch["status"] == status and f"{status}_at" in batch
    assert {name: text_of(result) for name, result in output.items()} == {"n0": "n0", "n1": "n1"}
    assert len(errors) == 300
    assert {(error["response"], error["error"]["code"]) for error in errors.values()} == {(None, code)}
    for prefix in (keys.JOB, keys.STATE, keys.LOG, keys.LINES, keys.BATCHES, keys.QUEUE, keys.RUNNING):
        assert await stack.redis.keys(prefix + "*") == []
    return batch


async def test_a_cancelled_batch_keeps_its_answers_and_lists_the_rest(stack):
    client, batch = await stuck_after_two(stack)
    path = f"/v1/batches/{batch['id']}/cancel"
    assert ok(await client.post(path))["status"] in ("cancelling", "cancelled")
    batch = await check_stopped(stack, client, batch, "cancelled", "batch_cancelled")
    assert ok(await client.post(path)) == batch
    done = await ended(client, await submit(client, sayings(1)))
    assert (await client.post(f"/v1/batches/{done['id']}/cancel")).status_code == 409
    assert await ended(client, done) == done


async def test_a_batch_expires_at_the_end_of_its_window(stack, monkeypatch):
    client, batch = await stuck_after_two(stack)
    monkeypatch.setattr("api.batches.step.time", SimpleNamespace(time=lambda: time.time() + 86_401))
    await check_stopped(stack, client, batch, "expired", "batch_expired")


async def test_a_batch_whose_results_do_not_fit_stops_and_says_so(stack):
    client, batch = await stuck_after_two(stack)
    for counts in (keys.ITEM_BYTES, keys.OWN_BYTES + "anonymous"):
        await stack.redis.hincrby(counts, "total", 512_000_000)
    batch = await check_stopped(stack, client, batch, "failed", "batch_failed")
    assert [error["code"] for error in batch["errors"]["data"]] == ["storage_quota_exceeded"]


async def test_requests_pass_a_batch_that_fills_every_slot_and_no_limit_counts_it(stack):
    client, batch = await stuck_after_two(stack, max_queue=1, requests_per_minute=1)
    await until(lambda: _is_full(client))
    assert (await whole(client, ask("say first"))).text == "first"
    assert ok(await client.get(f"/v1/batches/{batch['id']}"))["request_counts"]["completed"] == 2


async def test_a_request_does_not_wait_for_lines_that_are_slow_to_prepare(stack, monkeypatch):
    begun, go_on = threading.Event(), threading.Event()

    def slow_for_lines(model, job, *rest):
        if job.request_id.startswith("batch_"):
            begun.set()
            go_on.wait(60)
        return prepare(model, job, *rest)

    monkeypatch.setattr("worker.queue.runner.prepare", slow_for_lines)
    await stack.worker(slots=40)
    client = await stack.api()
    await submit(client, sayings(40))
    await until(begun.is_set)
    try:
        assert (await whole(client, ask("say first"))).text == "first"
    finally:
        go_on.set()


async def _is_full(client):
    (model,) = ok(await client.get("/status"))["models"]
    counts = [model[name] for name in ("waiting", "running", "batch_waiting", "batch_running", "jobs")]
    return counts == [0, 0, 32, 2, 1] and model["workers"][0]["busy"] == 2


async def test_keys_take_turns_and_see_only_their_own_batches(stack):
    await stack.worker(step_s=0.002, slots=1)
    first, second = [await stack.api(api_key=["one", "two"]) for _ in range(2)]
    first.headers["x-api-key"], second.headers["x-api-key"] = "one", "two"
    long = await submit(first, [line(str(n), exactly(200)) for n in range(100)])
    await once(first, long, has_answered(1))
    assert len((await run_batch(second, sayings(2)))[0]) == 2
    assert ok(await first.get(f"/v1/batches/{long['id']}"))["request_counts"]["completed"] < 33
    assert (await second.get(f"/v1/batches/{long['id']}")).status_code == 404
    assert (await second.post(f"/v1/batches/{long['id']}/cancel")).status_code == 404
    assert len(ok(await second.get("/v1/batches"))["data"]) == 1
    theirs = {"input_file_id": long["input_file_id"], "endpoint": PATH}
    assert (await second.post("/v1/batches", json=theirs)).status_code == 404


async def test_a_batch_waits_for_a_worker_and_outlives_its_input_file(stack):
    client = await stack.api(declare_model=[SCRIPTED])
    batch = await submit(client, sayings(50))
    ok(await client.delete(f"/v1/files/{batch['input_file_id']}"))
    assert ok(await client.get("/v1/files"))["data"] == []
    await once(client, batch, lambda now: now["status"] == "in_progress")
    await stack.worker()
    batch = await ended(client, batch)
    assert len((await results(client, batch))[0]) == 50
    reused = await client.post(
        "/v1/batches", json={"input_file_id": batch["output_file_id"], "endpoint": PATH}
    )
    assert reused.status_code == 400
    ok(await client.delete(f"/v1/files/{batch['output_file_id']}"))
    (left,) = await stack.redis.keys(keys.ITEM + "*")
    sizes = await stack.redis.hgetall(keys.ITEM_BYTES)
    assert sizes == dict.fromkeys([b"total", left.removeprefix(keys.ITEM.encode())], sizes[b"total"])


async def test_lines_whose_jobs_redis_has_lost_are_run_again(stack):
    client = await stack.api(declare_model=[SCRIPTED])
    batch = await submit(client, sayings(40))
    await stack.redis.delete(*await until(lambda: stack.redis.keys(keys.STATE + "*")))
    await stack.worker()
    output, _ = await results(client, await ended(client, batch))
    assert [text_of(output[f"n{n}"]) for n in range(40)] == [f"n{n}" for n in range(40)]
    assert await stack.redis.keys(keys.SHARE + "*") == []


async def test_a_log_that_cannot_be_read_fails_only_its_line(stack):
    client = await stack.api(declare_model=[SCRIPTED])
    batch = await submit(client, sayings(3))
    state, *_ = await until(lambda: stack.redis.keys(keys.STATE + "*"))
    await stack.redis.xadd(keys.LOG + state.decode().removeprefix(keys.STATE), {"entry": "1 0 ?"}, "1-0")
    await stack.redis.delete(state)
    await stack.worker()
    output, errors = await results(client, await ended(client, batch))
    assert (len(output), [error["response"]["status_code"] for error in errors.values()]) == (2, [500])


async def test_after_a_fault_of_the_pod_every_line_is_still_listed(stack, monkeypatch):
    client, batch = await stuck_after_two(stack)
    faults = [ZeroDivisionError()]

    async def fail_once(step, room, submit_lines=BatchStep._submit_lines):
        if faults:
            raise faults.pop()
        await submit_lines(step, room)

    monkeypatch.setattr(BatchStep, "_submit_lines", fail_once)
    batch = await check_stopped(stack, client, batch, "failed", "batch_failed")
    assert [error["code"] for error in batch["errors"]["data"]] == ["internal_error"]


async def test_long_lines_wait_in_their_file_and_not_in_the_queue(stack):
    client = await stack.api(declare_model=[SCRIPTED])
    batch = await submit(client, [line(str(n), ask("x" * 600_000)) for n in range(16)])
    name = f"anonymous:{batch['id']}"

    async def has_nothing_to_do():
        return int(await stack.redis.hget(keys.ITEM + name, "pause") or 0) > 50

    await until(has_nothing_to_do)
    assert await stack.redis.hlen(keys.LINES + name) == 8


async def test_a_waiting_batch_keeps_its_model_known_and_wakes_when_it_is_cancelled(stack):
    worker, client = await stack.worker(step_s=0.005), await stack.api()
    batch = await submit(client, [line("a", ENDLESS)])
    await until(lambda: stack.redis.keys(keys.RUNNING + "*"))
    worker.ask(3600)  # It hands lines back at once, though no other worker could take them.
    await until(lambda: stack.redis.keys(keys.QUEUE + "*"))
    await stack.redis.delete(keys.MODELS)
    await until(lambda: stack.redis.exists(keys.MODELS))

    async def sleeps():
        await stack.redis.zadd(keys.BATCHES, {f"anonymous:{batch['id']}": 2**52})
        await asyncio.sleep(0.1)
        return await stack.redis.zscore(keys.BATCHES, f"anonymous:{batch['id']}") == 2**52

    await until(sleeps)
    ok(await client.post(f"/v1/batches/{batch['id']}/cancel"))
    assert (await ended(client, batch))["status"] == "cancelled"


async def test_a_slow_step_keeps_its_lease_and_a_stale_one_cannot_end_the_batch(stack, monkeypatch):
    checks, go_on = [], asyncio.Event()

    async def slow_check(*args):
        checks.append(args)
        if len(checks) > 1:
            return await check_input(*args)
        await go_on.wait()
        return Findings(problems=[Problem(code="stale", message="")])

    monkeypatch.setattr("api.batches.step.check_input", slow_check)
    client = await stack.api(declare_model=[SCRIPTED])
    batch = await submit(client, sayings(1))
    name = f"anonymous:{batch['id']}"
    await until(lambda: checks)
    leased_until = await stack.redis.zscore(keys.BATCHES, name)

    async def is_renewed():
        return await stack.redis.zscore(keys.BATCHES, name) > leased_until

    await until(is_renewed)
    await stack.redis.hset(keys.ITEM + name, "token", "another pod's")
    await stack.redis.zadd(keys.BATCHES, {name: 0})
    go_on.set()
    await stack.worker()
    assert (await ended(client, batch))["status"] == "completed"


async def test_a_batch_whose_input_redis_has_lost_fails_with_what_it_has(stack):
    client, batch = await stuck_after_two(stack)
    await stack.redis.delete(f"{keys.ITEM}anonymous:{batch['input_file_id']}")
    await stack.worker(slots=16, step_s=0.005)  # Now there is room for more lines.
    batch = await ended(client, batch)
    assert (batch["status"], batch["errors"]["data"][0]["code"]) == ("failed", "file_not_found")
    assert (await client.get(f"/v1/files/{batch['output_file_id']}/content")).text.count("\n") == 2
    assert await stack.redis.keys(keys.STATE + "*") == []


async def test_pods_that_take_steps_from_each_other_write_no_line_twice(stack, monkeypatch):
    commit, stolen, one_at_a_time = Transaction.commit, [], asyncio.Lock()

    async def commit_late(self, **options):
        """A step that has written results waits until another pod has taken it, and then commits."""
        name = f"anonymous:{self.batch.id}"
        if self.batch.output.lines and self.size and len(stolen) < 3 and not one_at_a_time.locked():
            async with one_at_a_time:
                token = await stack.redis.hget(keys.ITEM + name, "token")
                while await stack.redis.hget(keys.ITEM + name, "token") == token:
                    await stack.redis.zadd(keys.BATCHES, {name: 0}, xx=True)
                    await asyncio.sleep(0.01)
                stolen.append(token)
        await commit(self, **options)

    monkeypatch.setattr(Transaction, "commit", commit_late)
    await stack.worker()
    clients = [await stack.api() for _ in range(3)]
    batch = await ended(clients[2], await submit(clients[0], sayings(50)))
    assert stolen
    output, _ = await results(clients[1], batch)
    assert all(text_of(result) == name for name, result in output.items()) and len(output) == 50


async def test_batches_are_listed_newest_first_and_every_key_expires(stack, client):
    ids = [(await ended(client, await submit(client, sayings(1))))["id"] for _ in range(3)]
    await submit(client, [line("a", ENDLESS)])
    await until(lambda: stack.redis.keys(keys.LINES + "*"))
    page = ok(await client.get("/v1/batches", params={"limit": 1, "after": ids[2]}))
    assert ([batch["id"] for batch in page["data"]], page["has_more"]) == ([ids[1]], True)
    assert [key for key in await stack.redis.keys() if await stack.redis.ttl(key) == -1] == []


async def test_a_full_quota_refuses_new_batches_too(stack):
    client = await stack.api(file_quota_mb=0.004)
    file = ok(await send_file(client, Random(0).randbytes(1500)))
    refused = await client.post("/v1/batches", json={"input_file_id": file["id"], "endpoint": PATH})
    assert (refused.status_code, refused.json()["error"]["code"]) == (400, "storage_quota_exceeded")
    ok(await client.delete(f"/v1/files/{file['id']}"))
    assert await stack.redis.hgetall(keys.ITEM_BYTES) == {b"total": b"0"}


async def test_a_batch_runs_only_if_its_error_file_would_fit(stack):
    client = await stack.api(file_quota_mb=0.06, declare_model=[SCRIPTED])
    first = await once(client, await submit(client, sayings(700)), lambda now: now["status"] == "in_progress")
    second = await ended(client, await submit(client, sayings(700)))
    assert (second["status"], second["errors"]["data"][0]["code"]) == ("failed", "storage_quota_exceeded")
    reserved = int(await stack.redis.hget(f"{keys.ITEM}anonymous:{first['id']}", "reserved"))
    first = await ended(client, ok(await client.post(f"/v1/batches/{first['id']}/cancel")))
    assert int(await stack.redis.hget(keys.ITEM_BYTES, f"anonymous:{first['error_file_id']}")) < reserved
