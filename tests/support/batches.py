"""Batches for tests to submit, and a strict reading of their results."""

import asyncio
import json

from tests.support.chat import PATH, ask, until

ENDINGS = ("completed", "failed", "expired", "cancelled")


def line(custom_id, body, url=PATH):
    return {"custom_id": custom_id, "method": "POST", "url": url, "body": body}


def jsonl(lines):
    return "".join(json.dumps(line, ensure_ascii=False) + "\n" for line in lines).encode()


def sayings(count):
    """The scripted model answers each with its own custom_id."""
    return [line(f"n{number}", ask(f"say n{number}")) for number in range(count)]


def text_of(result):
    return result["response"]["body"]["choices"][0]["message"]["content"]


def ok(response):
    assert response.status_code == 200, response.text
    return response.json()


async def send_file(client, data, name="in.jsonl", **fields):
    return await client.post("/v1/files", data={"purpose": "batch", **fields}, files={"file": (name, data)})


async def submit(client, lines, endpoint=PATH, **fields):
    file = ok(await send_file(client, lines if isinstance(lines, bytes) else jsonl(lines)))
    body = {"input_file_id": file["id"], "endpoint": endpoint, "completion_window": "24h", **fields}
    return ok(await client.post("/v1/batches", json=body))


async def once(client, batch, condition, timeout_s=60):
    async def read():
        response = await client.get(f"/v1/batches/{batch['id']}")
        if response.status_code != 503 and condition(now := ok(response)):
            return now
        await asyncio.sleep(0.04)
        return None

    return await until(read, timeout_s)


async def ended(client, batch, timeout_s=60):
    return await once(client, batch, lambda now: now["status"] in ENDINGS, timeout_s)


def has_answered(count):
    return lambda batch: batch["request_counts"]["completed"] >= count


async def results(client, batch):
    """The output and the error file by custom_id, which between them hold every line once."""
    files = []
    for name, count in (("output_file_id", "completed"), ("error_file_id", "failed")):
        text = (await client.get(f"/v1/files/{batch[name]}/content")).text if name in batch else ""
        lines = list(map(json.loads, text.splitlines()))
        files.append({line["custom_id"]: line for line in lines})
        assert len(lines) == len(files[-1]) == batch["request_counts"][count]
    assert len(files[0] | files[1]) == batch["request_counts"]["total"] == sum(map(len, files))
    return files


async def run_batch(client, lines, endpoint=PATH, **fields):
    batch = await ended(client, await submit(client, lines, endpoint, **fields))
    assert batch["status"] == "completed", batch
    return await results(client, batch)


async def break_things(client, batch, faults, timeout_s=60):
    """Each fault comes once the batch has moved on from the last one, and before it has ended."""
    for index, fault in enumerate(faults, 1):
        now = await once(client, batch, lambda now: now["request_counts"]["total"])
        share = now["request_counts"]["total"] * index // (2 * len(faults))
        now = await once(client, batch, has_answered(share), timeout_s)
        assert now["status"] == "in_progress"
        await asyncio.to_thread(fault)


def restarts(process, ready):
    def restart():
        process.kill()
        process.start()
        process.wait_for(ready)

    return restart
