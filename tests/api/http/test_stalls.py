"""Clients that send nothing, or stop halfway."""

import asyncio

import pytest

from tests.support.chat import PATH, ask, until, whole

KEYS = {"api_key": ["slow", "other"]}
OTHER = {"authorization": "Bearer other"}


def head(length, key="slow", path=PATH):
    return f"POST {path} HTTP/1.1\r\nhost: x\r\nx-api-key: {key}\r\ncontent-length: {length}\r\n\r\n".encode()


@pytest.fixture
async def dial():
    writers = []

    async def connect(client, data):
        reader, writer = await asyncio.open_connection("127.0.0.1", client.base_url.port)
        writers.append(writer)
        writer.write(data)
        return reader, writer

    yield connect
    for writer in writers:
        writer.transport.abort()


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr("api.http.deadlines.HEAD_DEADLINE_S", 0.2)
    monkeypatch.setattr("api.http.intake.MAX_LAG_S", 0.2)


async def test_whatever_stalls_is_closed(impatient, stack, dial):
    client = await stack.api(**KEYS)
    health = b"GET /health HTTP/1.1\r\nhost: x\r\n\r\n"
    upload = head(999, path="/v1/files").replace(
        b"host", b"content-type: multipart/form-data; boundary=b\r\nhost"
    )
    stalls = {
        b"": b"",
        b"POST /v1/chat/completions HTTP/1.1\r\nhost": b"",
        health + b"GET /hea": b"200",
        head(999) + b"{": b"408",
        upload + b"--b": b"408",
        head(999, key="wrong") + b"{": b"401",
    }
    readers = [(await dial(client, data))[0] for data in stalls]
    assert [(await reader.read())[9:12] for reader in readers] == list(stalls.values())


@pytest.mark.parametrize("opening", [b"GET /health HTTP/1.1\r\nx: ", head(99_999)])
async def test_a_byte_now_and_then_keeps_nothing_open(impatient, stack, dial, opening):
    reader, writer = await dial(await stack.api(**KEYS), opening)
    closed = asyncio.create_task(reader.read())
    for _ in range(500):
        if (await asyncio.wait([closed], timeout=0.02))[0]:
            break
        writer.write(b" ")
    assert closed.done()
    assert isinstance(closed.exception(), ConnectionResetError | None)


async def test_no_deadline_runs_while_a_request_is_served_or_between_requests(impatient, stack, dial):
    client = await stack.api(declare_model=["test/scripted"])
    reader, writer = await dial(client, b"GET /health HTTP/1.1\r\nhost: x\r\n\r\n")
    waiting = asyncio.create_task(whole(client, ask(max_tokens=1)))
    await asyncio.sleep(0.6)
    await stack.worker()
    assert (await waiting).status == 200
    writer.write(b"GET /health HTTP/1.1\r\nhost: x\r\nconnection: close\r\n\r\n")
    assert (await reader.read()).count(b"HTTP/1.1 200") == 2


async def test_an_endless_header_is_refused(stack, dial):
    reader, _ = await dial(await stack.api(), b"GET /health HTTP/1.1\r\nx: " + b"a" * 40_000)
    assert (await reader.read()).startswith(b"HTTP/1.1 431")


async def test_past_the_limit_on_silent_connections_the_oldest_go(monkeypatch, stack, dial):
    monkeypatch.setattr("api.http.deadlines.MAX_WAITING_CONNECTIONS", 5)
    client = await stack.api()
    readers = [(await dial(client, b""))[0] for _ in range(12)]
    await until(lambda: [reader.at_eof() for reader in readers] == [True] * 7 + [False] * 5)
    assert (await client.get("/health")).status_code == 200


async def test_stalled_bodies_take_only_their_keys_memory_and_give_way(monkeypatch, stack, dial):
    monkeypatch.setattr("api.http.intake.MAX_LAG_WHEN_AWAITED_S", 0.2)
    await stack.worker()
    client = await stack.api(request_memory_mb=1, **KEYS)
    readers = [(await dial(client, head(290_000) + b" " * 280_000))[0] for _ in range(3)]
    large = ask(max_tokens=1, padding="x" * 280_000)
    assert (await whole(client, large, headers=OTHER)).status == 200
    assert (await whole(client, large, headers={"x-api-key": "slow"})).status == 200
    assert (await readers[0].readline()).startswith(b"HTTP/1.1 408")


async def test_a_key_whose_large_requests_fill_its_memory_gets_a_429(monkeypatch, stack):
    monkeypatch.setattr("api.http.resources.MAX_WAIT_S", 0.1)
    client = await stack.api(request_memory_mb=1, declare_model=["test/scripted"], **KEYS)
    many_values, own = ask(max_tokens=1, padding=[{}] * 2000), {"x-api-key": "slow"}
    waiting = [asyncio.create_task(whole(client, many_values, headers=each)) for each in (own, OTHER)]
    await stack.until_jobs(waiting=2, running=0)
    assert (await whole(client, many_values, headers=own)).status == 429
    await stack.worker()
    assert [outcome.status for outcome in await asyncio.gather(*waiting)] == [200, 200]
    assert (await whole(client, many_values, headers=own)).status == 200
