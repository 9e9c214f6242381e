"""Real processes, since tracing and logging are set up once for a process."""

import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import httpx
import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from shared.process.tracing import configure_tracing, is_tracing
from tests.support.chat import ask, exactly, midway, until, whole
from tests.support.processes import stop

TRACE_ID, CALLER_ID = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"


class Collector(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.bodies.append(self.rfile.read(int(self.headers["content-length"])))
        self.send_response(200)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def exported(monkeypatch):
    with HTTPServer(("127.0.0.1", 0), Collector) as server:
        server.bodies = []
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        monkeypatch.setenv(
            "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", f"http://127.0.0.1:{server.server_port}/v1/traces"
        )
        yield server.bodies
        server.shutdown()


def spans_in(bodies):
    groups = [group for body in bodies for group in ExportTraceServiceRequest.FromString(body).resource_spans]
    spans = [span for group in groups for scope in group.scope_spans for span in scope.spans]
    return sorted(spans, key=lambda span: span.start_time_unix_nano)


def attribute(span, key):
    return next(each.value.string_value for each in span.attributes if each.key == key)


async def test_one_trace_and_one_id_run_through_the_pod_and_both_workers(exported, cluster, monkeypatch):
    monkeypatch.setenv("LLAMARELAY_LOG_FORMAT", "json")
    cluster.redis()
    pod, workers = cluster.api(api_key="PRIVATE-key", grace=0), [cluster.worker(step_s=0.1)]
    headers = {
        "x-api-key": "PRIVATE-key",
        "x-request-id": "mine",
        "traceparent": f"00-{TRACE_ID}-{CALLER_ID}-01",
    }
    async with httpx.AsyncClient(base_url=pod.url, headers=headers, params={"q": "PRIVATE"}) as client:
        request, outcome = await midway(client, exactly(120, "PRIVATE"), chunks=2)
        workers.append(cluster.worker(step_s=0))
        workers[0].popen.terminate()
        assert (await request).done
        await until(lambda: "finished" in workers[1].log)
        client.headers.update({"x-request-id": "long", "traceparent": "nonsense"})
        assert (await whole(client, ask("PRIVATE" * 1000))).status == 400
    assert [workers[0].popen.wait(30), stop(workers[1]), stop(pod)] == [0, 0, 0]

    server, queue, *generating = [span for span in spans_in(exported) if span.trace_id.hex() == TRACE_ID]
    assert (server.name, server.parent_span_id.hex()) == ("POST /v1/chat/completions", CALLER_ID)
    assert [event.name for event in server.events] == ["first token", "start", "takeover"]
    assert (queue.name, {span.parent_span_id for span in [queue, *generating]}) == ("queue", {server.span_id})
    assert [attribute(span, "llamarelay.worker") for span in generating] == outcome.workers
    assert [attribute(span, "llamarelay.outcome") for span in generating] == ["stopped", "finished"]
    assert attribute(spans_in(exported)[-1], "error.type") == "context_length_exceeded"

    logs = "".join(process.log for process in [pod, *workers])
    lines = [json.loads(line) for line in logs.splitlines()]
    assert [(line["message"], line["trace_id"]) for line in lines if line.get("request_id") == "mine"] == [
        (message, TRACE_ID) for message in (server.name, "stopped", "finished")
    ]
    assert [line["error"] for line in lines if line.get("request_id") == "long"] == [
        "context_length_exceeded"
    ] * 2
    assert "PRIVATE" not in logs and not any(b"PRIVATE" in body for body in exported)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", ""),
        ("OTEL_SDK_DISABLED", "true"),
        ("OTEL_TRACES_EXPORTER", "none"),
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc"),
    ],
)
def test_tracing_stays_off(exported, monkeypatch, caplog, name, value):
    monkeypatch.setenv(name, value)
    configure_tracing("test")
    assert not is_tracing()
    assert ("must be http/protobuf" in caplog.text) == (value == "grpc")


def test_an_endpoint_without_the_extra_is_a_warning(exported, monkeypatch, caplog):
    monkeypatch.setitem(sys.modules, "opentelemetry.sdk.trace", None)
    configure_tracing("test")
    assert not is_tracing() and "`tracing` extra" in caplog.text
