"""A dialect with its own framing and error shape needs only its entry in the registry."""

import json
from dataclasses import replace
from functools import partial

from fastapi import APIRouter, Request
from starlette.responses import StreamingResponse

from api.dialects.chat.request import ChatRequest
from api.dialects.chat.translate import translate
from api.dialects.common.dialect import Dialect
from api.dialects.common.request.origin import origin_of
from api.dialects.registry import DIALECTS
from api.http.body import read_body
from api.http.errors import ErrorShape
from shared.protocol.events import Delta
from tests.support.chat import ask

LINES = Dialect(
    APIRouter(),
    framing=partial(StreamingResponse, media_type="application/x-ndjson"),
    errors=ErrorShape(lambda scope: scope["path"].startswith("/lines"), lambda error, _: {"why": error.code}),
)


class LinesRenderer:
    def body(self, events):
        return [event.text for event in events if isinstance(event, Delta)]

    def frames(self, events):
        return b"".join(json.dumps(text).encode() + b"\n" for text in self.body(events))

    def keep_alive(self):
        return b'""\n'

    def failure(self, error):
        return b"null\n"


@LINES.router.post("/lines")
async def create_lines(request: Request):
    prepared = await translate(await read_body(request, ChatRequest), origin_of(request))
    return LINES.reply(request, replace(prepared, renderer=LinesRenderer()), stream=True)


async def test_an_ndjson_dialect_with_its_own_errors(stack, monkeypatch):
    monkeypatch.setattr("api.app.DIALECTS", [*DIALECTS, LINES])
    await stack.worker()
    client = await stack.api()
    response = await client.post("/lines", json=ask("say hello"))
    assert response.headers["content-type"] == "application/x-ndjson"
    assert "".join(map(json.loads, response.text.splitlines())) == "hello"
    assert (await client.post("/lines", json=ask(model="other"))).json() == {"why": "model_not_found"}
    assert (await client.get("/lines/other")).json() == {"why": "unknown_url"}
    assert (await client.get("/other")).json()["error"]["code"] == "unknown_url"
