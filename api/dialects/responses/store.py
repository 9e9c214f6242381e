"""One tenant's stored responses.

Each is a hash of a version, the response and its input items, both as compressed JSON. The input includes
earlier turns, so a conversation outlives its first response. A background response is stored as it began,
and brought up to date from its job's log.

Version 2 added custom tools, namespaces and tool search. Version 3 added pictures. A response is
written in the oldest version that can hold it, so that older pods can read it.
"""

import asyncio
import re
import zlib
from typing import Any, Literal

from pydantic_core import from_json, to_json

from api.dialects.responses.items import has_picture
from api.dialects.responses.render import CALL_FORMS, CANCELLED, ResponsesRenderer
from api.http.json import Json
from api.http.resources import SMALL_BYTES, current_account, parsed_size
from api.relay.client import Relay
from shared.errors import RelayError
from shared.redis.responses import delete_response, read_response, store_response

FORMAT_VERSION = 3

_FIRST_ITEM_TYPES = ("message", "reasoning", "function_call", "function_call_output")
_ID = re.compile(r"resp_([0-9a-f]{32})")


def job_id_of(response_id: str) -> str | None:
    """None unless it has the form of our ids, so that a client's text never becomes part of a key."""
    match = _ID.fullmatch(response_id)
    return match[1] if match else None


def _version_of(response: Json, items: list[Json]) -> int:
    if any(has_picture(item.get("content") or item.get("output", "")) for item in items):
        return 3
    every = [*items, *response["output"]]
    is_newer = any(item["type"] not in _FIRST_ITEM_TYPES or "namespace" in item for item in every)
    return 2 if is_newer or CALL_FORMS in response else 1


class ResponseStore:
    def __init__(self, relay: Relay, tenant: str) -> None:
        self._relay = relay
        self._tenant = tenant
        self.ttl_s = relay.settings.response_ttl

    async def save(self, response: Json, items: list[Json]) -> None:
        settings = self._relay.settings
        parts = await asyncio.to_thread(lambda: [zlib.compress(to_json(p), 1) for p in (response, items)])
        await store_response(
            self._relay.scripts,
            self._tenant,
            response["id"].removeprefix("resp_"),
            version=_version_of(response, items),
            response=parts[0],
            input_items=parts[1],
            ttl_s=self.ttl_s,
            quota_bytes=settings.response_quota_mb * 1e6,
        )

    async def as_stored(self, job_id: str) -> Json | None:
        response: Json | None = await self._read(job_id, "response")
        return response

    async def response(self, job_id: str) -> Json | None:
        response = await self.as_stored(job_id)
        if response is None or not response["background"]:
            return response
        events = await self._relay.background.events(job_id)
        return await current_account().parse(lambda: ResponsesRenderer(response).body(events))

    async def input_items(self, job_id: str) -> list[Json] | None:
        items: list[Json] | None = await self._read(job_id, "input")
        return items

    async def cancel(self, job_id: str) -> None:
        """For a job that the caller has found among this tenant's responses."""
        await self._relay.background.end(
            job_id, RelayError(409, "The response was cancelled.", code=CANCELLED)
        )
        await self._relay.background.settle(job_id, self._tenant)

    async def delete(self, job_id: str) -> None:
        await delete_response(self._relay.scripts, self._tenant, job_id)

    async def _read(self, job_id: str, part: Literal["response", "input"]) -> Any:
        stored = await read_response(self._relay.scripts, self._tenant, job_id, part)
        if stored is None:
            return None
        version, data = stored
        if not 1 <= version <= FORMAT_VERSION:
            message = f"The response was stored in format {version}, which this pod does not know."
            raise RelayError(500, message, code="unsupported_format")
        return await _unpack(data)


async def _unpack(data: bytes) -> Any:
    """A small request can name a large stored one, and must then wait for memory as if it had sent it."""
    start = zlib.decompressobj()
    text = start.decompress(data, SMALL_BYTES)
    if start.eof:
        return from_json(text)
    account = current_account()
    size = await account.parse(lambda: parsed_size(zlib.decompress(data)))
    await account.while_wanted(account.reserve(account.resources.parsed, size))
    return await account.parse(lambda: from_json(zlib.decompress(data)))
