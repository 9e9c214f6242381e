"""The pod's spans: one for each POST request, and inside it one for the wait in the queue."""

import time

from opentelemetry import trace
from opentelemetry.trace import Span, SpanKind
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from api.http.context import Visit, route_of, visit_of
from api.relay.event_stream import Feed
from shared.process.tracing import mark_failed, start_span, traceparent_of, tracer


class Traced:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["method"] != "POST":
            return await self._app(scope, receive, send)
        visit = visit_of(scope)
        span = start_span("POST", SpanKind.SERVER, Headers(scope=scope).get("traceparent"))
        visit.trace = traceparent_of(span)
        try:
            return await self._app(scope, receive, send)
        finally:
            _describe(span, route_of(scope), visit)
            if visit.feed:
                _describe_job(span, visit.feed)
            span.end()


def _describe(span: Span, route: str, visit: Visit) -> None:
    span.update_name(f"POST {route}")
    span.set_attributes(
        {
            "http.request.method": "POST",
            "http.route": route,
            "http.response.status_code": visit.status,
            "llamarelay.request_id": visit.request_id,
        }
    )
    if visit.error and visit.error.status >= 500:
        mark_failed(span, visit.error.status, visit.error.code)


def _describe_job(span: Span, feed: Feed) -> None:
    timeline, offset_s = feed.timeline, time.time() - time.monotonic()

    def wall_ns(moment: float) -> int:
        return int((moment + offset_s) * 1e9)

    span.set_attribute("gen_ai.request.model", feed.model)
    queue = tracer.start_span(
        "queue", trace.set_span_in_context(span), start_time=wall_ns(timeline.submitted)
    )
    queue.end(wall_ns(timeline.submitted + timeline.wait_s))
    if timeline.first_token is not None:
        span.add_event("first token", timestamp=wall_ns(timeline.first_token))
    # A worker that is killed exports no span, so this may be all that tells of it.
    for number, (moment, started) in enumerate(timeline.starts):
        span.add_event(
            "takeover" if number else "start", {"llamarelay.worker": started.worker}, wall_ns(moment)
        )
