"""Runs a job for as long as its client listens, and sends its events as a stream or as one body."""

import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping

from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from api.dialects.common.admission.pictures import admit_pictures
from api.dialects.common.admission.schemas import admit_schemas
from api.dialects.common.prepared import PreparedRequest, StreamRenderer, with_own_param
from api.dialects.common.render.timings import TimedRenderer
from api.dialects.common.request.media import Media
from api.http.context import RequestContext, context_of, relay_of
from api.http.errors import as_relay_error
from api.http.ignored import ignored_of
from api.http.json import json_response
from api.relay.client import Relay
from api.relay.event_stream import EventStream
from shared.errors import RelayError
from shared.limits.budget import ClientLeft
from shared.limits.fair_threads import while_wanted
from shared.protocol.events import Event
from shared.protocol.job import Job

KEEP_ALIVE_S = 10.0

Framing = Callable[[AsyncIterator[bytes]], Response]
"""Makes the HTTP response that carries a stream's frames."""


class Reply(Response):
    """Submits the job when the response is sent, so that one `async with` spans the job's whole life."""

    def __init__(self, relay: Relay, prepared: PreparedRequest, framing: Framing, *, stream: bool) -> None:
        super().__init__()
        self._relay = relay
        self._prepared = prepared
        self._framing = framing
        self._is_streamed = stream

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        context, prepared = context_of(scope), self._prepared
        await admit_schemas(self._relay, prepared.job, prepared.schemas)
        job = await admit_pictures(self._relay, prepared.job, prepared.media)
        async with self._relay.submit(job, prepared.cache_key) as stream:
            context.stream = stream
            if isinstance(prepared.renderer, TimedRenderer):
                prepared.renderer.timings = stream.timings
            if self._is_streamed and isinstance(prepared.renderer, StreamRenderer):
                preparing = self._open_stream(stream, prepared.renderer, context)
            else:
                preparing = self._complete(stream)
            try:
                # The body has been read, so the next message can only be the client's leaving.
                response = await while_wanted(preparing, until=receive())
            except ClientLeft:
                return
            except RelayError as error:
                raise prepared.with_own_param(error) from None
            await ignored_of(scope).named_in(response)(scope, receive, send)

    async def _complete(self, stream: EventStream) -> Response:
        body = self._prepared.renderer.body(await _all_events(stream))
        if self._prepared.save:
            await self._prepared.save()
        return json_response(body)

    async def _open_stream(
        self, stream: EventStream, renderer: StreamRenderer, context: RequestContext
    ) -> Response:
        """Hold the status line until the worker has taken the prompt, so that its refusal is a real 400."""
        first = await stream.read(KEEP_ALIVE_S)
        prepared = self._prepared
        return self._framing(_frames(stream, renderer, first, context, prepared.params, prepared.save))


class BackgroundReply(Response):
    """Streams a background job from its first event. It opens at once, and all failures travel inside it."""

    def __init__(
        self,
        relay: Relay,
        job_id: str,
        model: str,
        renderer: StreamRenderer,
        framing: Framing,
        params: Mapping[str, str],
    ) -> None:
        super().__init__()
        self._framing = framing
        self._following = relay.follow(job_id, model)
        self._renderer = renderer
        self._params = params

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        context = context_of(scope)
        async with self._following as stream:
            response = self._framing(_frames(stream, self._renderer, [], context, self._params, None))
            await ignored_of(scope).named_in(response)(scope, receive, send)


async def run_to_end(request: Request, job: Job, media: Media | None = None) -> list[Event]:
    """For a job that is never streamed."""
    job = await admit_pictures(relay_of(request), job, media)
    async with relay_of(request).submit(job) as stream:
        context_of(request.scope).stream = stream
        return await while_wanted(_all_events(stream), until=request.receive())


async def _all_events(stream: EventStream) -> list[Event]:
    events: list[Event] = []
    while not stream.finished:
        events += await stream.read()
    return events


async def _frames(
    stream: EventStream,
    renderer: StreamRenderer,
    events: list[Event],
    context: RequestContext,
    params: Mapping[str, str],
    save: Callable[[], Awaitable[None]] | None,
) -> AsyncIterator[bytes]:
    due = 0.0
    try:
        while True:
            frames = renderer.frames(events)
            if stream.finished:
                if save:
                    await save()
                yield frames
                return
            # Events of held-back tokens make no frame, so time the keep-alive from the last frame.
            if frames or time.monotonic() >= due:
                yield frames or renderer.keep_alive()
                due = time.monotonic() + KEEP_ALIVE_S
            events = await stream.read(due - time.monotonic())
    except Exception as error:
        context.error = with_own_param(as_relay_error(error), params)
        yield renderer.failure(context.error)
