"""Runs a job for as long as its client listens, and sends its events as a stream or as one body."""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterable, Mapping
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, Protocol, TypeVar, runtime_checkable

from sse_starlette import EventSourceResponse
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from starlette.types import Receive, Scope, Send

from api.dialects.common.fields import relay_of
from api.dialects.common.frames import json_pieces
from api.http.context import Visit, visit_of
from api.http.errors import as_relay_error
from api.relay.client import Relay
from api.relay.event_stream import Feed
from shared.errors import RelayError
from shared.protocol.events import Event
from shared.protocol.job import Job

KEEP_ALIVE_S = 10.0

T = TypeVar("T")


class Dialect(Protocol):
    """How one API words a job's events."""

    def whole(self, events: list[Event]) -> object:
        """A body as `json_pieces` takes it."""


@runtime_checkable
class StreamingDialect(Dialect, Protocol):
    """Its own methods return whole SSE frames."""

    def frames(self, events: list[Event]) -> bytes: ...

    def keep_alive(self) -> bytes: ...

    def failure(self, error: RelayError) -> bytes: ...


@dataclass(frozen=True)
class Order:
    """What a dialect makes of a request's body. Making one takes no HTTP request."""

    job: Job
    dialect: Dialect
    cache_key: str | None = None
    params: Mapping[str, str] = field(default_factory=dict)
    """The dialect's own names for what a worker's errors name as Chat Completions does."""
    keep: Callable[[], Awaitable[None]] | None = None
    """Awaited once the dialect has worded a success, and before the client hears of it."""

    def reworded(self, error: RelayError) -> RelayError:
        error.param = self.params.get(error.param or "", error.param)
        return error


class Reply(Response):
    """Submits the job only when it is sent, so that one block holds the job from start to end."""

    def __init__(self, relay: Relay, order: Order, *, stream: bool) -> None:
        super().__init__()
        self._relay = relay
        self._order = order
        self._stream = stream

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        visit, order = visit_of(scope), self._order
        async with self._relay.submit(order.job, order.cache_key) as feed:
            visit.feed = feed
            if self._stream and isinstance(order.dialect, StreamingDialect):
                preparing = self._open_stream(feed, order.dialect, visit)
            else:
                preparing = self._whole(feed)
            try:
                response = await _unless_disconnected(preparing, receive)
            except RelayError as error:
                raise order.reworded(error) from None
            if response:
                await response(scope, receive, send)

    async def _whole(self, feed: Feed) -> Response:
        body = self._order.dialect.whole(await _all_events(feed))
        if self._order.keep:
            await self._order.keep()
        return json_response(body)

    async def _open_stream(self, feed: Feed, dialect: StreamingDialect, visit: Visit) -> Response:
        """Hold the status line until the worker has taken the prompt, so that its refusal is a real 400."""
        first = await feed.read(KEEP_ALIVE_S)
        return _event_stream(_frames(feed, dialect, first, visit, self._order.keep))


class Following(Response):
    """Streams a detached job from its first event. It opens at once, and all failures travel inside it."""

    def __init__(self, relay: Relay, job_id: str, model: str, dialect: StreamingDialect) -> None:
        super().__init__()
        self._following = relay.follow(job_id, model)
        self._dialect = dialect

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        visit = visit_of(scope)
        async with self._following as feed:
            await _event_stream(_frames(feed, self._dialect, [], visit, None))(scope, receive, send)


async def run_whole(request: Request, job: Job) -> list[Event]:
    """For a job that is never streamed."""
    async with relay_of(request).submit(job) as feed:
        visit_of(request.scope).feed = feed
        events = await _unless_disconnected(_all_events(feed), request.receive)
    if events is None:
        raise RelayError(499, "The client left.")
    return events


def json_response(body: object) -> Response:
    pieces = json_pieces(body)
    first, second = next(pieces), next(pieces, None)
    if second is None:
        return Response(first, media_type="application/json")
    return StreamingResponse(_taking_turns(chain([first, second], pieces)), media_type="application/json")


async def _taking_turns(pieces: Iterable[bytes]) -> AsyncIterator[bytes]:
    """Millions of floats written in one go would hold up the pod's other streams, even from a thread."""
    for piece in pieces:
        yield piece
        await asyncio.sleep(0)


async def _all_events(feed: Feed) -> list[Event]:
    events: list[Event] = []
    while not feed.finished:
        events += await feed.read()
    return events


def _event_stream(frames: AsyncIterator[bytes]) -> Response:
    # sse-starlette would end the stream cleanly on a signal, and clients take that for success.
    return EventSourceResponse(frames, ping=0, shutdown_grace_period=math.inf)


async def _frames(
    feed: Feed,
    dialect: StreamingDialect,
    events: list[Event],
    visit: Visit,
    keep: Callable[[], Awaitable[None]] | None,
) -> AsyncIterator[bytes]:
    due = 0.0
    try:
        while True:
            frames = dialect.frames(events)
            if feed.finished:
                if keep:
                    await keep()
                yield frames
                return
            # Events can be all held-back tokens, so it is the last frame that the interval counts from.
            if frames or time.monotonic() >= due:
                yield frames or dialect.keep_alive()
                due = time.monotonic() + KEEP_ALIVE_S
            events = await feed.read(due - time.monotonic())
    except Exception as error:
        visit.error = as_relay_error(error)
        yield dialect.failure(visit.error)


async def _unless_disconnected(work: Coroutine[Any, Any, T], receive: Receive) -> T | None:
    """The body has been read, so the next message can only be the client's leaving."""
    working, leaving = asyncio.ensure_future(work), asyncio.ensure_future(receive())
    try:
        await asyncio.wait([working, leaving], return_when=asyncio.FIRST_COMPLETED)
        return working.result() if working.done() else None
    finally:
        working.cancel()
        leaving.cancel()
