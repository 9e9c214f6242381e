"""What version 1 put into Redis. These literals stay as they are for as long as it must be read."""

import zlib

from shared.redis import keys
from tests.support.batches import ended, ok, results, text_of
from tests.support.chat import until

FILE_ID, BATCH_ID = "file-" + "1" * 32, "batch_" + "2" * 32
FAR = 4_000_000_000
LINES = [
    b'{"custom_id":"%b","method":"POST","url":"/v1/chat/completions","body":{"model":"test/scripted",'
    b'"messages":[{"role":"user","content":"say %b"}]}}' % (name, name)
    for name in (b"a", b"b", b"c")
]
RESULT = b'{"custom_id":"a","response":{"body":{"choices":[{"message":{"content":"a"}}]}}}\n'
FILE = (
    '{"id":"file-11111111111111111111111111111111","object":"file","bytes":428,"created_at":1700000000,'
    '"expires_at":4000000000,"filename":"in.jsonl","purpose":"batch","status":"processed"}'
)
BATCH = (
    '{"id":"batch_22222222222222222222222222222222","endpoint":"/v1/chat/completions",'
    '"input_file_id":"file-11111111111111111111111111111111","completion_window":"24h","metadata":null,'
    '"created_at":1700000000,"expires_at":4000000000,"results_ttl_s":3600,"model":"test/scripted","total":3,'
    '"in_progress_at":1700000001,"place":{"encoding":"utf-8","offset":286,"lines":2},"taken":2,'
    '"output":{"lines":1,"bytes":80,"file_id":null},"failures":{"lines":0,"bytes":0,"file_id":null},'
    '"usage":{"prompt_tokens":3,"completion_tokens":2,"cached_tokens":0,"reasoning_tokens":0,"type":"usage"},'
    '"problems":[],"ending":null,"finalizing_at":null,"ended_at":null}'
)


async def store(redis, item_id, **fields):
    await redis.hset(f"llamarelay:1:item:anonymous:{item_id}", mapping={"kept_until": FAR * 1000, **fields})
    await redis.zadd("llamarelay:1:items:anonymous", {item_id: 0})


async def test_a_version_1_batch_goes_on_from_where_it_was(stack, client):
    content = b"\n".join(LINES)
    await store(stack.redis, FILE_ID, version=1, record=FILE, chunks=1, **{"0": zlib.compress(content)})
    await store(stack.redis, f"{BATCH_ID}:output", chunks=1, **{"0": zlib.compress(RESULT)})
    await store(stack.redis, BATCH_ID, version=1, record=BATCH)
    await stack.redis.hset(f"llamarelay:1:lines:anonymous:{BATCH_ID}", "3" * 32, b"1700000002 2 " + LINES[1])
    await stack.redis.zadd("llamarelay:1:batches", {f"anonymous:{BATCH_ID}": 0})

    assert (await client.get(f"/v1/files/{FILE_ID}/content")).content == content
    output, _ = await results(client, await ended(client, {"id": BATCH_ID}))
    assert {name: text_of(result) for name, result in output.items()} == {"a": "a", "b": "b", "c": "c"}
    assert [batch["id"] for batch in ok(await client.get("/v1/batches"))["data"]] == [BATCH_ID]


async def test_a_newer_batch_is_left_to_newer_pods(stack):
    await store(stack.redis, BATCH_ID, version=2, record=BATCH)
    await stack.redis.zadd(keys.BATCHES, {f"anonymous:{BATCH_ID}": 0})
    client = await stack.api()
    await until(lambda: stack.redis.zscore(keys.BATCHES, f"anonymous:{BATCH_ID}"))
    response = await client.get(f"/v1/batches/{BATCH_ID}")
    assert (response.status_code, response.json()["error"]["code"]) == (500, "unsupported_format")
    assert await stack.redis.hget(f"{keys.ITEM}anonymous:{BATCH_ID}", "record") == BATCH.encode()
