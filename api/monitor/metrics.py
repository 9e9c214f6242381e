"""This pod's own series, to be summed over pods. A request is counted once, when it ends."""

from functools import partial

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    disable_created_metrics,
)
from starlette.types import ASGIApp, Receive, Scope, Send

from api.http.context import RequestContext, context_of, route_of
from api.relay.timings import Timings

_WAITS_S = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 20, 40, 80, 160, 320, 640, 1800)
_PACES_S = (0.0025, 0.005, 0.01, 0.015, 0.025, 0.05, 0.075, 0.1, 0.15, 0.25, 0.5, 1, 2.5)


class PodMetrics:
    def __init__(self) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        counter = partial(Counter, labelnames=["model"], namespace="llamarelay", registry=registry)
        histogram = partial(Histogram, labelnames=["model"], namespace="llamarelay", registry=registry)

        self.open = Gauge("llamarelay_open_requests", "POST requests under way.", registry=registry)
        self._requests = counter("requests", "Requests by status line.", labelnames=["route", "status"])
        self._errors = counter("errors", "Errors, also those inside a stream.", labelnames=["code"])
        self._prompt = counter("prompt_tokens", "Prompt tokens, cached ones included.")
        self._cached = counter("cached_tokens", "Prompt tokens that came from a worker's cache.")
        self._completion = counter("completion_tokens", "Tokens of answers.")
        self._takeovers = counter("takeovers", "Times that an answer moved to another worker.")
        self._cancelled = counter("cancellations", "Jobs whose client left before the end.")
        self._wait = histogram("queue_wait_seconds", "Time spent waiting for a worker.", buckets=_WAITS_S)
        self._first = histogram("first_token_seconds", "From request to first token.", buckets=_WAITS_S)
        self._pace = histogram("inter_token_seconds", "Each answer's mean time per token.", buckets=_PACES_S)

    def expect(self, model: str) -> None:
        """Show a model's series at zero, since rate() misses the first increment of a new series."""
        counters = (self._prompt, self._cached, self._completion, self._takeovers, self._cancelled)
        for metric in (*counters, self._wait, self._first, self._pace):
            metric.labels(model)

    def count(self, route: str, context: RequestContext) -> None:
        self._requests.labels(route, context.status).inc()
        if context.error:
            self._errors.labels(context.error_code).inc()
        # Only a job that was queued has a stream, so the model's name is a known one, not a client's text.
        if (stream := context.stream) and stream.computes:
            self._count_job(stream.model, stream.timings, context.began)
            if not stream.finished and not context.error:
                self._cancelled.labels(stream.model).inc()

    def _count_job(self, model: str, timings: Timings, began: float) -> None:
        self._prompt.labels(model).inc(timings.prompt_tokens)
        self._cached.labels(model).inc(timings.cached_tokens)
        self._completion.labels(model).inc(timings.completion_tokens)
        self._takeovers.labels(model).inc(timings.takeovers)
        self._wait.labels(model).observe(timings.wait_s)
        if timings.first_token is not None:
            self._first.labels(model).observe(timings.first_token - began)
        if (pace := timings.inter_token_s) is not None:
            self._pace.labels(model).observe(pace)


class MetricsMiddleware:
    """Wraps neither `send` nor `receive`, so a chunk costs nothing more."""

    def __init__(self, app: ASGIApp, metrics: PodMetrics) -> None:
        self._app = app
        self._metrics = metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        is_work = scope["method"] == "POST"
        self._metrics.open.inc(is_work)
        try:
            return await self._app(scope, receive, send)
        finally:
            self._metrics.open.dec(is_work)
            self._metrics.count(route_of(scope), context_of(scope))
