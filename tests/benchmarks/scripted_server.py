"""An instant OpenAI-like server, with one chosen fault. Run it as: scripted_server.py PORT [FAULT]."""

import json
import struct
import sys
from base64 import b64encode
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def events(body, fault):
    text, tokens, finish = "héllo", body["max_tokens"], "length"
    if "response_format" in body:
        fields = body["response_format"]["json_schema"]["schema"]["properties"]
        value = {name: field.get("enum", [field.get("minimum", True)])[0] for name, field in fields.items()}
        text, finish = json.dumps(value | {"quantity": 21} if fault == "schema" else value), "stop"
    if fault == "short":
        tokens, finish = 1, "stop"
    if fault == "truncated":
        tokens, finish = 1, "length"
    for piece in ("", "") if fault == "empty" else ("", text[:2], text[2:]):
        yield json.dumps({"choices": [{"delta": {"content": piece}}]})
    if fault == "error":
        yield json.dumps({"error": {"message": "worker lost"}})
    yield json.dumps({"choices": [{"delta": {}, "finish_reason": finish}]})
    if fault != "no usage":
        yield json.dumps({"choices": [], "usage": {"prompt_tokens": 5, "completion_tokens": tokens}})
    if fault != "cut":
        yield "[DONE]"


def embeddings(body, fault):
    values = {"long": (2, 0), "nan": (float("nan"), 0), "other": (0, 1)}.get(fault, (1, 0))
    vector = b64encode(struct.pack("<2f", *values)).decode()
    data = [{"index": index, "embedding": vector} for index in range(len(body["input"]) - (fault == "few"))]
    return json.dumps({"data": data, "usage": {"prompt_tokens": 0 if fault == "no usage" else 50}})


class Server(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self, port=0, fault=None):
        super().__init__(("127.0.0.1", port), _Handler)
        self.fault = fault
        self.bodies = []


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self._send(200, "application/json", json.dumps({"data": [{"id": "scripted"}]}))

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.bodies.append(body)
        if self.path.endswith("/embeddings"):
            fault = None if "wet" in body["input"][0] else self.server.fault
            return self._send(200, "application/json", embeddings(body, fault))
        fault = self.server.fault if "seed" in body else None  # The warm-up has no seed.
        stream = "".join(f": ping\r\n\r\ndata: {event}\r\n\r\n" for event in events(body, fault))
        return self._send(500 if fault == "status" else 200, "text/event-stream", stream)

    def _send(self, status, kind, text):
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


if __name__ == "__main__":
    Server(int(sys.argv[1]), *sys.argv[2:]).serve_forever()
