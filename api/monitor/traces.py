"""The pod's spans: one for each POST request, and inside it one for the wait in the queue."""

import time

from opentelemetry import trace
from opentelemetry.trace import Span, SpanKind
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from api.http.context import RequestContext, context_of, route_of
from api.relay.event_stream import EventStream
from shared.process.tracing import mark_failed, start_span, traceparent_of, tracer


class TracingMiddleware:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["method"] != "POST":
            return await self._app(scope, receive, send)
        context = context_of(scope)
        span = start_span("POST", SpanKind.SERVER, Headers(scope=scope).get("traceparent"))
        context.trace = traceparent_of(span)
        try:
            return await self._app(scope, receive, send)
        finally:
            _describe(span, route_of(scope), context)
            if context.stream:
                _describe_job(span, context.stream)
            span.end()


def _describe(span: Span, route: str, context: RequestContext) -> None:
    span.update_name(f"POST {route}")
    span.set_attributes(
        {
            "http.request.method": "POST",
            "http.route": route,
            "http.response.status_code": context.status,
            "llamarelay.request_id": context.request_id,
        }
    )
    if context.error and context.error.status >= 500:
        mark_failed(span, context.error.status, context.error.code)


def _describe_job(span: Span, stream: EventStream) -> None:
    timings, offset_s = stream.timings, time.time() - time.monotonic()

    def wall_ns(moment: float) -> int:
        return int((moment + offset_s) * 1e9)

    span.set_attribute("gen_ai.request.model", stream.model)
    queue = tracer.start_span("queue", trace.set_span_in_context(span), start_time=wall_ns(timings.submitted))
    queue.end(wall_ns(timings.submitted + timings.wait_s))
    if timings.first_token is not None:
        span.add_event("first token", timestamp=wall_ns(timings.first_token))
    # A killed worker exports no span, so these events may be its only trace.
    for number, (moment, started) in enumerate(timings.starts):
        span.add_event(
            "takeover" if number else "start", {"llamarelay.worker": started.worker}, wall_ns(moment)
        )
