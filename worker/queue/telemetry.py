"""What a worker tells operators about each job: one log line and, if the pod is tracing, one span."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass

from opentelemetry.trace import INVALID_SPAN, Span, SpanKind

from shared.process.tracing import mark_failed, start_span
from shared.protocol.events import Failure, Usage
from shared.protocol.job import Job

logger = logging.getLogger(__name__)


@dataclass
class Report:
    resumed: bool = False
    finished: bool = False
    usage: Usage | None = None
    failure: Failure | None = None

    @property
    def outcome(self) -> str:
        """A job that is "stopped" was cancelled, handed back or taken over."""
        return "failed" if self.failure else "finished" if self.finished else "stopped"


@contextmanager
def reporting(job: Job, worker_id: str) -> Iterator[Report]:
    report, began = Report(), time.monotonic()
    span = start_span("generate", SpanKind.CONSUMER, job.trace) if job.trace else INVALID_SPAN
    ids = {"request_id": job.request_id} | ({"trace_id": job.trace.split("-")[1]} if job.trace else {})
    logger.debug("started", extra={"fields": ids})
    try:
        yield report
    finally:
        _log(report, {**ids, "resumed": report.resumed, "ms": round((time.monotonic() - began) * 1000)})
        if span.is_recording():
            _describe(span, job, worker_id, report)
            span.end()


def _log(report: Report, fields: dict[str, object]) -> None:
    if report.usage:
        fields |= {name: count for name, count in asdict(report.usage).items() if name != "type"}
    if report.failure:
        fields["error"] = report.failure.code or str(report.failure.status)
    logger.info(report.outcome, extra={"fields": fields})


def _describe(span: Span, job: Job, worker_id: str, report: Report) -> None:
    span.set_attributes(
        {
            "gen_ai.request.model": job.model,
            "llamarelay.request_id": job.request_id,
            "llamarelay.worker": worker_id,
            "llamarelay.resumed": report.resumed,
            "llamarelay.outcome": report.outcome,
        }
    )
    if usage := report.usage:
        span.set_attribute("gen_ai.usage.input_tokens", usage.prompt_tokens)
        span.set_attribute("gen_ai.usage.output_tokens", usage.completion_tokens)
    if report.failure:
        mark_failed(span, report.failure.status, report.failure.code)
