"""Runs a job for as long as its client listens, and sends its events as a stream or as one body."""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Coroutine
from typing import Any, Protocol, TypeVar

from pydantic_core import to_json
from sse_starlette import EventSourceResponse
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from api.answer import Answer, fold
from api.errors import as_relay_error
from api.feed import Feed
from api.relay import Relay
from api.visit import Visit, visit_of
from shared.errors import RelayError
from shared.events import Event
from shared.job import Job

KEEP_ALIVE_S = 10.0

T = TypeVar("T")


class Dialect(Protocol):
    """How one API words a job's events. The streaming methods return whole SSE frames."""

    def whole(self, answer: Answer) -> object: ...

    def frames(self, events: list[Event]) -> bytes: ...

    def keep_alive(self) -> bytes: ...

    def failure(self, error: RelayError) -> bytes: ...


class Reply(Response):
    """Submits the job only when it is sent, so that one block holds the job from start to end."""

    def __init__(
        self, relay: Relay, job: Job, dialect: Dialect, *, stream: bool, cache_key: str | None
    ) -> None:
        super().__init__()
        self._submission = relay.submit(job, cache_key)
        self._dialect = dialect
        self._stream = stream

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        visit = visit_of(scope)
        async with self._submission as feed:
            visit.feed = feed
            preparing = self._open_stream(feed, visit) if self._stream else self._whole(feed)
            if response := await _unless_disconnected(preparing, receive):
                await response(scope, receive, send)

    async def _whole(self, feed: Feed) -> Response:
        events: list[Event] = []
        while not feed.finished:
            events += await feed.read()
        return Response(to_json(self._dialect.whole(fold(events))), media_type="application/json")

    async def _open_stream(self, feed: Feed, visit: Visit) -> Response:
        """Hold the status line until the worker has taken the prompt, so that its refusal is a real 400."""
        first = await feed.read(KEEP_ALIVE_S)
        # sse-starlette would end the stream cleanly on a signal, and clients take that for success.
        return EventSourceResponse(self._frames(feed, first, visit), ping=0, shutdown_grace_period=math.inf)

    async def _frames(self, feed: Feed, first: list[Event], visit: Visit) -> AsyncIterator[bytes]:
        try:
            yield self._dialect.frames(first) if first else self._dialect.keep_alive()
            due = time.monotonic() + KEEP_ALIVE_S
            while not feed.finished:
                # Events can be all held-back tokens, so it is the last frame that the interval counts from.
                frames = self._dialect.frames(await feed.read(due - time.monotonic()))
                if frames or time.monotonic() >= due:
                    yield frames or self._dialect.keep_alive()
                    due = time.monotonic() + KEEP_ALIVE_S
        except Exception as error:
            visit.error = as_relay_error(error)
            yield self._dialect.failure(visit.error)


async def _unless_disconnected(work: Coroutine[Any, Any, T], receive: Receive) -> T | None:
    """The body has been read, so the next message can only be the client's leaving."""
    working, leaving = asyncio.ensure_future(work), asyncio.ensure_future(receive())
    try:
        await asyncio.wait([working, leaving], return_when=asyncio.FIRST_COMPLETED)
        return working.result() if working.done() else None
    finally:
        working.cancel()
        leaving.cancel()
