"""The lines of a batch's input file, and what each asks for."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable
from functools import partial
from typing import Any, Literal

from pydantic import Field

from api.batches.jsonl import Line, Splitter
from api.batches.record import Endpoint
from api.dialects.chat.request import ChatRequest
from api.dialects.chat.translate import order_chat
from api.dialects.common.fields import Origin, refuse
from api.dialects.common.reply import Order
from api.dialects.completions.request import CompletionRequest
from api.dialects.completions.translate import order_completion
from api.dialects.embeddings.request import EmbeddingRequest
from api.dialects.embeddings.translate import order_embeddings
from api.dialects.responses.request import ResponsesRequest
from api.dialects.responses.store import Store
from api.dialects.responses.translate import order_response
from api.files.store import Items
from api.http.body import Fields, aside_if_large, load_json, validate
from api.relay.client import Relay
from shared.errors import RelayError
from shared.protocol.job import JsonObject


class RequestLine(Fields):
    custom_id: str = Field(min_length=1, max_length=512)
    method: Literal["POST"]
    url: str
    body: JsonObject


async def read_lines(items: Items, file_id: str, splitter: Splitter) -> AsyncGenerator[Line]:
    """From the splitter's place on, with turns for the pod's other work in between."""
    async for data in items.content(file_id, splitter.place.offset):
        for line in splitter.split(data):
            yield line
        await asyncio.sleep(0)
    for line in splitter.split(b""):
        yield line


async def parse_line(data: bytes) -> RequestLine:
    return await aside_if_large(len(data), lambda: _parse(data))


def _parse(data: bytes) -> RequestLine:
    try:
        value = load_json(data, "The line")
    except RelayError as error:
        error.message = error.message.replace(" at line 1 column ", " at column ")
        if data in (b"{", b"[") or data.endswith(b","):
            error.message += " Each request must stand whole on one line, with no array around them."
        raise
    if not isinstance(value, dict):
        message = "The line should be one JSON object, with custom_id, method, url and body."
        raise RelayError(400, message, code="invalid_json")
    return validate(value, RequestLine)


async def order_line(line: RequestLine, size: int, endpoint: Endpoint, origin: Origin, relay: Relay) -> Order:
    """The same order each time, but for a missing seed, so that any pod can word another's job."""
    endpoints: dict[Endpoint, tuple[type[Fields], Callable[[Any, Origin], Awaitable[Order]]]] = {
        "/v1/chat/completions": (ChatRequest, order_chat),
        "/v1/responses": (ResponsesRequest, partial(order_response, store=Store(relay, origin.tenant))),
        "/v1/completions": (CompletionRequest, order_completion),
        "/v1/embeddings": (EmbeddingRequest, order_embeddings),
    }
    model, order = endpoints[endpoint]
    for name in ("stream", "background"):
        if line.body.get(name):
            raise refuse(name, "must not be true in a batch")
    # Thousands of stored responses would push the key's conversations out, so a line must ask to be one.
    body = line.body | {"store": line.body.get("store") or False}
    return await order(await aside_if_large(size, lambda: validate(body, model)), origin)
