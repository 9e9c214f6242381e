"""Stream chat completions and judge the replies. It shares the server's cores, so it parses afterwards."""

import asyncio
import json
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

import aiohttp
import jsonschema

from benchmarks.workloads import Body


@dataclass
class Reply:
    text: str = ""
    times_s: list[float] = field(default_factory=list)  # Of each piece of output, since the request.
    prompt_tokens: int = 0
    cached_tokens: int = 0
    tokens: int = 0
    short: bool = False  # It ended before a length that was fixed: the server lacks `ignore_eos`.
    error: str | None = None


@dataclass
class Recording:
    blocks: list[tuple[float, bytes]] = field(default_factory=list)
    error: str | None = None


class Invalid(Exception):
    pass


async def drive(
    session: aiohttp.ClientSession,
    url: str,
    model: str,
    bodies: list[Body],
    clients: int,
    *,
    converses: bool = False,
) -> tuple[float, list[Reply]]:
    stream = {"model": model, "stream": True, "stream_options": {"include_usage": True}}
    sent = [body | stream for body in bodies]
    seconds, recordings = await record_all(
        session, f"{url}/chat/completions", sent, clients, converses=converses
    )
    return seconds, judged(_read, bodies, recordings)


async def record_all(
    session: aiohttp.ClientSession, url: str, bodies: list[Body], clients: int, *, converses: bool = False
) -> tuple[float, list[Recording]]:
    """Each client sends its next request when its last has ended. Gives the seconds that all took."""
    payloads = [(index, json.dumps(body).encode()) for index, body in enumerate(bodies)]
    queues = [payloads[n::clients] for n in range(clients)] if converses else [iter(payloads)] * clients
    recordings: dict[int, Recording] = {}

    async def client(waiting: Iterable[tuple[int, bytes]]) -> None:
        for index, payload in waiting:
            recordings[index] = await _record(session, url, payload)

    start = time.perf_counter()
    await asyncio.gather(*map(client, queues))
    seconds = time.perf_counter() - start
    return seconds, [recordings[index] for index in range(len(bodies))]


async def _record(session: aiohttp.ClientSession, url: str, payload: bytes) -> Recording:
    recording, start = Recording(), time.perf_counter()
    try:
        async with session.post(url, data=payload, headers={"Content-Type": "application/json"}) as response:
            if response.status != 200:
                return Recording(error=f"HTTP {response.status}: {(await response.read())[:200]!r}")
            async for block in response.content.iter_any():
                recording.blocks.append((time.perf_counter() - start, block))
    except (aiohttp.ClientError, TimeoutError) as error:
        recording.error = f"{type(error).__name__}: {error}"
    return recording


def judged(
    read: Callable[[Body, Recording], Reply], bodies: list[Body], recordings: list[Recording]
) -> list[Reply]:
    def judge(body: Body, recording: Recording) -> Reply:
        try:
            return Reply(error=recording.error) if recording.error else read(body, recording)
        except Invalid as error:
            return Reply(error=str(error))
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            return Reply(error=f"a malformed reply: {error!r}")

    return list(map(judge, bodies, recordings))


def _read(body: Body, recording: Recording) -> Reply:
    reply, finish = _fold(_events(recording))
    _check(body, reply, finish)
    return reply


def _events(recording: Recording) -> list[tuple[float, bytes]]:
    events, rest = [], b""
    for at, block in recording.blocks:
        *lines, rest = (rest + block).split(b"\n")
        events += [(at, line[5:].strip()) for line in lines if line.startswith(b"data:")]
    return events


def _fold(events: list[tuple[float, bytes]]) -> tuple[Reply, str | None]:
    reply, finish = Reply(), None
    for at, data in events:
        if data == b"[DONE]":
            return reply, finish
        chunk = json.loads(data)
        if chunk.get("error"):
            raise Invalid(f"an error in the stream: {chunk['error']}")
        if usage := chunk.get("usage"):
            reply.prompt_tokens, reply.tokens = usage["prompt_tokens"], usage["completion_tokens"]
            reply.cached_tokens = (usage.get("prompt_tokens_details") or {}).get("cached_tokens", 0)
        for choice in chunk.get("choices") or ():
            delta = choice.get("delta") or {}
            reply.text += delta.get("content") or ""
            if delta.get("content") or delta.get("reasoning_content") or delta.get("reasoning"):
                reply.times_s.append(at)
            finish = choice.get("finish_reason") or finish
    raise Invalid("the stream ended without [DONE]")


def _check(body: Body, reply: Reply, finish: str | None) -> None:
    if not reply.times_s:
        raise Invalid("an empty reply")
    if not 0 < reply.tokens <= body["max_tokens"]:
        raise Invalid(f"usage reports {reply.tokens} tokens, with a limit of {body['max_tokens']}")
    if "response_format" in body:
        _check_schema(reply.text, body["response_format"]["json_schema"]["schema"], finish)
        return
    reply.short = reply.tokens < body["max_tokens"]
    if finish != "stop" and (reply.short or finish != "length"):
        raise Invalid(f"finish_reason is {finish!r} after {reply.tokens} of {body['max_tokens']} tokens")


def _check_schema(text: str, schema: Body, finish: str | None) -> None:
    if finish != "stop":
        raise Invalid(f"finish_reason is {finish!r}, so the JSON is not whole")
    try:
        jsonschema.validate(json.loads(text), schema)
    except ValueError as error:
        raise Invalid(f"not JSON: {text[:80]!r}") from error
    except jsonschema.ValidationError as error:
        raise Invalid(f"the JSON breaks its schema: {error.message}") from error
