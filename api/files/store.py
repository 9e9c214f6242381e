"""One tenant's files and batches in Redis. shared/redis/lua/items/prelude.lua has their layout."""

import re
import secrets
import time
import zlib
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Any, Literal, Self

from starlette.requests import Request

from api.dialects.common.fields import refuse, relay_of
from api.dialects.common.frames import Json
from api.http.context import visit_of
from shared.errors import RelayError
from shared.redis.scripts import Scripts
from shared.settings import ApiSettings

FORMAT_VERSION = 1
CHUNK_BYTES = 128 * 1024
"""Before compression. Every chunk of an upload but its last has this size, so an offset tells the chunk."""

Prefix = Literal["file-", "batch_"]
Direction = Literal["asc", "desc"]

# New work may fill only this much of the quota, so that an upload does not stop a running batch.
_INTAKE_SHARE = 0.75


def new_id(prefix: Prefix) -> str:
    """Ids sort by age, so a list can go on after one that has been deleted."""
    return f"{prefix}{time.time_ns() // 1000:014x}{secrets.token_hex(9)}"


def is_id(prefix: Prefix, text: str) -> bool:
    """Only what has the form of our ids may become part of a key."""
    return re.fullmatch(prefix + "[0-9a-f]{32}", text) is not None


def pack(chunk: bytes | bytearray) -> bytes:
    return zlib.compress(chunk, 1)


def intake_bytes(settings: ApiSettings) -> float:
    return settings.file_quota_mb * 1e6 * _INTAKE_SHARE


def quota_reached(settings: ApiSettings) -> RelayError:
    message = (
        f"The server has no room for more files: its quota of {settings.file_quota_mb:g} MB is "
        "nearly used up. Delete files that are no longer needed, or raise --file-quota-mb."
    )
    return RelayError(400, message, code="storage_quota_exceeded")


@dataclass(frozen=True)
class Item:
    record: bytes
    cancelling_at: int | None

    @classmethod
    def of(cls, row: list[Any]) -> Self:
        version, record, cancelling_at = row
        if int(version) != FORMAT_VERSION:
            message = f"A file or batch was stored in format {int(version)}, which this pod does not know."
            raise RelayError(500, message, code="unsupported_format")
        return cls(record, cancelling_at and int(cancelling_at))


@dataclass(frozen=True)
class Items:
    scripts: Scripts
    tenant: str

    def name(self, item_id: str) -> str:
        return f"{self.tenant}:{item_id}"

    async def read(self, prefix: Prefix, item_id: str) -> Item | None:
        row = is_id(prefix, item_id) and await self.scripts.run("read_item", self.name(item_id))
        return Item.of(row) if row else None

    async def listed(self, prefix: Prefix, order: Direction, after: str | None) -> AsyncIterator[Item]:
        if after and not is_id(prefix, after):
            raise refuse("after", f"should be an id from the list, which begins with {prefix}")
        start, end = (prefix, prefix + "~") if order == "asc" else (prefix + "~", prefix)
        start = after or start
        while start:
            last, rows = await self.scripts.run("list_items", self.tenant, order, start, end)
            for row in rows:
                yield Item.of(row)
            start = last.decode()

    async def content(self, file_id: str, offset: int = 0) -> AsyncIterator[bytes]:
        """Only an upload can be read from an offset."""
        number, skip = divmod(offset, CHUNK_BYTES)
        while chunks := await self.scripts.run_with_retry("read_chunks", self.name(file_id), number):
            for chunk in chunks:
                yield zlib.decompress(chunk)[skip:]
                number, skip = number + 1, 0
        if chunks is None:
            raise RelayError(404, f"The file {file_id} went while it was being read.", code="file_not_found")

    async def delete(self, file_id: str) -> None:
        """A batch that is still reading the file keeps it, out of sight, until it ends."""
        await self.scripts.run("delete_item", self.name(file_id))


def items_of(request: Request) -> Items:
    return Items(relay_of(request).scripts, visit_of(request.scope).tenant)


async def page_of(entries: AsyncIterator[Json], limit: int) -> Json:
    data: list[Json] = []
    while len(data) < limit and (entry := await anext(entries, None)):
        data.append(entry)
    first, last = (data[0]["id"], data[-1]["id"]) if data else ("", "")
    has_more = await anext(entries, None) is not None
    return {"object": "list", "data": data, "first_id": first, "last_id": last, "has_more": has_more}
