"""Files as people save them, and what is said about a bad one."""

import json

import pytest

from tests.support.batches import ended, jsonl, line, ok, run_batch, sayings, submit, text_of
from tests.support.chat import ask

TEXTS = {"ключ": "привет", "鍵": "你好\u2028😀", "a b": "é"}
CLEAN = jsonl(line(name, ask(f"say {text}")) for name, text in TEXTS.items()).decode()


@pytest.mark.parametrize(
    ("data", "numbers"),
    [
        (CLEAN.encode(), [1, 2, 3]),
        (CLEAN.replace("\n", "\r\n").rstrip().encode("utf-8-sig"), [1, 2, 3]),
        (("\n" + CLEAN.replace("\n", "\n \t\n")).encode(), [2, 4, 6]),
        (CLEAN.replace("\n", "\r\n").encode("utf-16"), [1, 2, 3]),
        ((CLEAN.replace("\n", "\n\ufeff") + "\x1a").encode(), [1, 2, 3]),
    ],
    ids=["clean", "notepad", "blank lines", "powershell", "joined"],
)
async def test_a_file_gives_the_same_however_it_was_saved(client, data, numbers):
    output, _ = await run_batch(client, data)
    assert {name: text_of(result) for name, result in output.items()} == TEXTS
    assert [output[name]["line"] for name in TEXTS] == numbers


async def test_lines_that_span_chunks_are_whole(client):
    lines = [line(str(n), ask(f"say {n}", user="é" * 50_000 * n)) for n in range(5)]
    output, _ = await run_batch(client, jsonl(lines).decode().encode("utf-16"))
    assert {name: text_of(result) for name, result in output.items()} == {str(n): str(n) for n in range(5)}


async def problems(client, data):
    batch = await ended(client, await submit(client, data))
    assert (batch["status"], batch["request_counts"]["total"]) == ("failed", 0)
    assert "failed_at" in batch and "output_file_id" not in batch
    return batch["errors"]["data"]


async def test_each_bad_line_is_reported_with_its_number_and_cause(client):
    good = line("a", ask())
    bad = [
        (b'{"custom_id": "b", ', "invalid_json", "not valid JSON"),
        (b"[1]", "invalid_json", "one JSON object"),
        (b'{"custom_id": "caf\xe9"}', "invalid_encoding", "0xe9"),
        (good, "duplicate_custom_id", "'a' is already used on line 1"),
        ({**good, "custom_id": 7}, "invalid_request", "custom_id: Input should be a valid string"),
        ({**good, "custom_id": "c", "method": "GET"}, "invalid_request", "method"),
        ({**good, "custom_id": "d", "body": None}, "invalid_request", "body: Field required"),
        (line("e", ask(), "/v1/embeddings"), "mismatched_endpoint", "/v1/chat/completions"),
        (line("f", ask(model="other")), "mismatched_model", "'test/scripted'"),
        (line("g", ask(model=["x"])), "invalid_request", "body.model"),
    ]
    rows = [
        row if isinstance(row, bytes) else json.dumps(row).encode()
        for row in (good, b"", *(b[0] for b in bad))
    ]
    found = await problems(client, b"\n".join(rows))
    assert [(p["line"], p["code"]) for p in found] == [(n, code) for n, (_, code, _) in enumerate(bad, 3)]
    for problem, (_, _, words) in zip(found, bad, strict=True):
        assert words in problem["message"]


async def test_a_file_that_is_no_batch_says_so(client):
    (blank,) = await problems(client, b"\n\r\n")
    assert blank["code"] == "empty_file"
    (unknown,) = await problems(client, jsonl(line(name, ask(model="gpt")) for name in "ab"))
    assert (unknown["line"], unknown["code"]) == (1, "model_not_found")
    assert "test/scripted" in unknown["message"]
    indented = await problems(client, json.dumps(sayings(50), indent=2).encode())
    assert "whole on one line" in indented[0]["message"]
    assert (len(indented), indented[-1]["code"]) == (101, "too_many_errors")
    (endless,) = await problems(client, jsonl(sayings(1)) + b"x" * (17 << 20))
    assert (endless["line"], endless["code"]) == (2, "line_too_long")


async def test_a_file_may_have_so_many_requests(client, monkeypatch):
    monkeypatch.setattr("api.batches.check.MAX_REQUESTS", 3)
    assert len((await run_batch(client, sayings(3)))[0]) == 3
    (problem,) = await problems(client, jsonl(sayings(9)))
    assert (problem["line"], problem["code"]) == (4, "too_many_tasks")


@pytest.mark.parametrize(
    ("fields", "status", "param"),
    [
        ({"input_file_id": "file-" + "0" * 32}, 404, "input_file_id"),
        ({"input_file_id": "a:b"}, 404, "input_file_id"),
        ({"endpoint": "/v1/moderations"}, 400, "endpoint"),
        ({"completion_window": "1d"}, 400, "completion_window"),
        ({"metadata": {"a": 1}}, 400, "metadata.a"),
        ({"output_expires_after": {"seconds": 10**9}}, 400, "output_expires_after.seconds"),
    ],
)
async def test_a_bad_request_for_a_batch_is_refused(stack, fields, status, param):
    client = await stack.api()
    file = ok(await client.post("/v1/files", data={"purpose": "batch"}, files={"file": b"{}"}))
    body = {"input_file_id": file["id"], "endpoint": "/v1/responses", **fields}
    response = await client.post("/v1/batches", json=body)
    assert (response.status_code, response.json()["error"]["param"]) == (status, param)
    assert ok(await client.get("/v1/batches"))["data"] == []
