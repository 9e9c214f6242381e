"""OpenTelemetry traces, set up by its standard variables. No span may hold a prompt, an answer or a key."""

import logging
import os

from opentelemetry import trace
from opentelemetry.trace import Span, SpanKind, StatusCode
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

logger = logging.getLogger(__name__)
tracer = trace.get_tracer("llamarelay")

_W3C = TraceContextTextMapPropagator()


def configure_tracing(service: str) -> None:
    if not _is_asked_for():
        return
    protocol = os.getenv("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL") or os.getenv("OTEL_EXPORTER_OTLP_PROTOCOL")
    # Only warnings: a cluster may set these variables for every pod, and that must not stop this one.
    if protocol and protocol != "http/protobuf":
        logger.warning("not tracing: the OTLP protocol must be http/protobuf, not %s", protocol)
        return
    try:
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.resources import OTELResourceDetector, Resource
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor
    except ImportError:
        logger.warning("not tracing: an OTLP endpoint is set, but the `tracing` extra is not installed")
        return
    resource = Resource.create({"service.name": service}).merge(OTELResourceDetector().detect())
    provider = TracerProvider(resource=resource)  # It sends what is left when the process exits.
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    trace.set_tracer_provider(provider)


def _is_asked_for() -> bool:
    has_endpoint = os.getenv("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT") or os.getenv("OTEL_EXPORTER_OTLP_ENDPOINT")
    is_off = (
        os.getenv("OTEL_SDK_DISABLED", "").lower() == "true" or os.getenv("OTEL_TRACES_EXPORTER") == "none"
    )
    return bool(has_endpoint) and not is_off


def is_tracing() -> bool:
    return not isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider)


def start_span(name: str, kind: SpanKind, traceparent: str | None) -> Span:
    """Not as the current span, whose block would record an exception's message, which can quote a request."""
    return tracer.start_span(name, _W3C.extract({"traceparent": traceparent or ""}), kind)


def traceparent_of(span: Span) -> str | None:
    carrier: dict[str, str] = {}
    _W3C.inject(carrier, trace.set_span_in_context(span))
    return carrier.get("traceparent")


def mark_failed(span: Span, status: int, code: str | None) -> None:
    span.set_attribute("error.type", code or str(status))
    span.set_status(StatusCode.ERROR)
