from random import Random

import pytest

from shared.redis import keys
from tests.support.batches import ok, send_file
from tests.support.chat import until

DATA = Random(0).randbytes(300_000)
FORM = {"content-type": "multipart/form-data; boundary=b"}


def part(name, value):
    return b'--b\r\nContent-Disposition: form-data; name="%b"; filename="f"\r\n\r\n%b\r\n' % (name, value)


async def listed(client, **params):
    return [file["id"] for file in ok(await client.get("/v1/files", params=params))["data"]]


async def test_a_file_comes_back_byte_for_byte_from_any_pod(stack):
    first, second = await stack.api(), await stack.api()
    file = ok(await send_file(first, DATA, "données; 1.jsonl"))
    assert (file["bytes"], file["filename"], file["purpose"]) == (len(DATA), "données; 1.jsonl", "batch")
    assert file["expires_at"] - file["created_at"] == 30 * 86_400
    path = f"/v1/files/{file['id']}"
    assert ok(await second.get(path)) == file
    download = await second.get(f"{path}/content")
    assert download.content == DATA
    assert download.headers["content-disposition"].endswith("''donn%C3%A9es%3B%201.jsonl")
    assert ok(await second.delete(path)) == {"id": file["id"], "object": "file", "deleted": True}
    assert [(await first.get(gone)).status_code for gone in (path, f"{path}/content")] == [404, 404]


async def test_the_purpose_may_follow_the_file(stack):
    client = await stack.api()
    body = part(b"file", DATA) + part(b"purpose", b"batch") + b"--b--\r\n"
    assert ok(await client.post("/v1/files", content=body, headers=FORM))["bytes"] == len(DATA)


async def test_a_file_belongs_to_its_key(stack):
    client = await stack.api(api_key=["one", "two"])
    client.headers["x-api-key"] = "one"
    path = f"/v1/files/{ok(await send_file(client, b'secret'))['id']}"
    client.headers["x-api-key"] = "two"
    tries = [await client.get(path), await client.get(f"{path}/content"), await client.delete(path)]
    assert [response.status_code for response in tries] == [404] * 3
    assert await listed(client) == []
    client.headers["x-api-key"] = "one"
    assert (await client.get(f"{path}/content")).content == b"secret"


async def test_a_list_goes_on_after_a_file_that_was_deleted(stack):
    client = await stack.api()
    ids = [ok(await send_file(client, b"x"))["id"] for _ in range(105)]
    assert await listed(client) == ids[::-1]
    assert await listed(client, purpose="batch_output") == []
    ok(await client.delete(f"/v1/files/{ids[2]}"))
    assert await listed(client, after=ids[2]) == [ids[1], ids[0]]
    page = ok(await client.get("/v1/files", params={"after": ids[2], "order": "asc", "limit": 2}))
    assert (page["first_id"], page["last_id"], page["has_more"]) == (ids[3], ids[4], True)
    assert (await client.get("/v1/files", params={"after": "x"})).status_code == 400


async def test_the_quota_counts_all_keys_and_comes_back_on_deletion_and_expiry(stack):
    client = await stack.api(file_quota_mb=0.6, api_key=["one", "two"])
    client.headers["x-api-key"] = "one"
    file = ok(await send_file(client, DATA))
    client.headers["x-api-key"] = "two"
    refused = await send_file(client, DATA * 10)
    assert (refused.status_code, refused.json()["error"]["code"]) == (400, "storage_quota_exceeded")
    ok(await client.delete(f"/v1/files/{file['id']}", headers={"x-api-key": "one"}))
    ok(
        await send_file(
            client, DATA, **{"expires_after[anchor]": "created_at", "expires_after[seconds]": "1"}
        )
    )

    async def has_expired():
        return not await listed(client)

    await until(has_expired)
    ok(await send_file(client, DATA))


@pytest.mark.parametrize(
    ("body", "headers", "status", "words"),
    [
        (b"{}", {}, 400, "must be multipart/form-data"),
        (b"nonsense", FORM, 400, "must be multipart/form-data"),
        (part(b"purpose", b"batch") + part(b"file", DATA), FORM, 400, "ends before its last boundary"),
        (part(b"purpose", b"batch") + b"--b--", FORM, 400, "file: is required"),
        (part(b"purpose", b"batch") + part(b"file", b"") + b"--b--", FORM, 400, "file: is empty"),
        (part(b"file", DATA) + b"--b--", FORM, 400, "purpose: Field required"),
        (part(b"file", DATA) + part(b"purpose", b"evals") + b"--b--", FORM, 400, "purpose: Input should be"),
        (part(b"file", DATA) * 2 + b"--b--", FORM, 400, "file: must be given once"),
        (part(b"data", DATA) + b"--b--", FORM, 400, "beside the part named file"),
        (part(b"file", DATA + b"x") + b"--b--", FORM, 413, "larger than"),
        (part(b"file", DATA * 9) + b"--b--", FORM, 413, "larger than"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_a_bad_upload_names_its_fault_and_leaves_nothing(
    stack, monkeypatch, body, headers, status, words
):
    monkeypatch.setattr("api.files.multipart.MAX_FILE_BYTES", len(DATA) * (2 if "once" in words else 1))
    client = await stack.api()
    response = await client.post("/v1/files", content=body, headers=headers)
    assert response.status_code == status and words in response.json()["error"]["message"]
    assert await stack.redis.keys(keys.ITEM + "*") == []


async def test_an_upload_of_which_redis_has_lost_a_part_is_no_success(stack):
    client = await stack.api()

    async def body():
        yield part(b"purpose", b"batch") + part(b"file", DATA)[:-2]
        (key,) = await until(lambda: stack.redis.keys(keys.ITEM + "*"))
        assert 0 < await stack.redis.ttl(key) <= 120  # In case the rest never comes.
        await stack.redis.delete(key)
        yield DATA + b"\r\n--b--"

    response = await client.post("/v1/files", content=body(), headers=FORM)
    assert (response.status_code, response.json()["error"]["code"]) == (503, "state_lost")
