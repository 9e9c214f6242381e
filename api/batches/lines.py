"""The lines of a batch's input file, and what each asks for."""

import asyncio
from collections.abc import AsyncGenerator
from typing import Literal

from pydantic import Field

from api.batches.jsonl import Line, Splitter
from api.batches.record import Endpoint
from api.dialects.common.prepared import PreparedRequest
from api.dialects.common.request.origin import Origin
from api.dialects.registry import BATCH_ENDPOINTS
from api.files.store import ItemStore
from api.http.body import in_thread_if_large, load_json, validate
from api.http.errors import refuse
from api.http.request_model import Fields
from api.http.resources import current_account
from api.relay.client import Relay
from shared.errors import RelayError
from shared.limits.budget import Budget
from shared.protocol.job import JsonObject


class RequestLine(Fields):
    custom_id: str = Field(min_length=1, max_length=512)
    method: Literal["POST"]
    url: str
    body: JsonObject


async def read_lines(store: ItemStore, file_id: str, splitter: Splitter) -> AsyncGenerator[Line]:
    """Reads from the splitter's place on, and yields to the event loop after each chunk."""
    async for data in store.content(file_id, splitter.place.offset):
        for line in splitter.split(data):
            yield line
        await asyncio.sleep(0)
    for line in splitter.split(b""):
        yield line


async def parse_line(data: bytes) -> RequestLine:
    """All work on a line begins here, so this gives it the budget of a request."""
    account = current_account()
    account.budget, account.is_large = Budget(), False
    return await in_thread_if_large(len(data), lambda: _parse(data))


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


async def translate_line(
    line: RequestLine, size: int, endpoint: Endpoint, origin: Origin, relay: Relay
) -> PreparedRequest:
    """Deterministic but for a missing seed, so any pod can render a job that another pod submitted."""
    entry = BATCH_ENDPOINTS[endpoint]
    for name in ("stream", "background"):
        if line.body.get(name):
            raise refuse(name, "must not be true in a batch")
    # Thousands of stored responses would push the key's conversations out, so store defaults to false.
    body = line.body | {"store": line.body.get("store") or False}
    request = await in_thread_if_large(size, lambda: validate(body, entry.request))
    return await entry.translate(request, origin, relay)
