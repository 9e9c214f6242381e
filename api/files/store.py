"""One tenant's files and batches in Redis. shared/redis/lua/items/prelude.lua has their layout."""

import re
import secrets
import time
import zlib
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Literal

from starlette.requests import Request

from api.http.context import context_of, relay_of
from api.http.errors import refuse
from shared.errors import RelayError
from shared.redis.files import Direction, StoredItem, delete_item, list_items, read_chunks, read_item
from shared.redis.scripts import Scripts

FORMAT_VERSION = 1
PICTURE_VERSION = 2
"""Of a file whose purpose older pods do not know."""
CHUNK_BYTES = 128 * 1024
"""Before compression. Every chunk of an upload but its last has this size, so an offset tells the chunk."""

Prefix = Literal["file-", "batch_"]


def new_id(prefix: Prefix) -> str:
    """Ids sort by age, so a list can go on after one that has been deleted."""
    return f"{prefix}{time.time_ns() // 1000:014x}{secrets.token_hex(9)}"


def is_id(prefix: Prefix, text: str) -> bool:
    """Only what has the form of our ids may become part of a key."""
    return re.fullmatch(prefix + "[0-9a-f]{32}", text) is not None


def pack(chunk: bytes | bytearray) -> bytes:
    return zlib.compress(chunk, 1)


def checked(item: StoredItem, prefix: Prefix = "batch_") -> StoredItem:
    if not 1 <= item.version <= (PICTURE_VERSION if prefix == "file-" else FORMAT_VERSION):
        message = f"A file or batch was stored in format {item.version}, which this pod does not know."
        raise RelayError(500, message, code="unsupported_format")
    return item


@dataclass(frozen=True)
class ItemStore:
    scripts: Scripts
    tenant: str

    def name(self, item_id: str) -> str:
        return f"{self.tenant}:{item_id}"

    async def read(self, prefix: Prefix, item_id: str) -> StoredItem | None:
        if not is_id(prefix, item_id):
            return None
        item = await read_item(self.scripts, self.name(item_id))
        return checked(item, prefix) if item else None

    async def listed(self, prefix: Prefix, order: Direction, after: str | None) -> AsyncIterator[StoredItem]:
        if after and not is_id(prefix, after):
            raise refuse("after", f"should be an id from the list, which begins with {prefix}")
        start, end = (prefix, prefix + "~") if order == "asc" else (prefix + "~", prefix)
        start = after or start
        while start:
            page, start = await list_items(self.scripts, self.tenant, order, after=start, before=end)
            for item in page:
                yield checked(item, prefix)

    async def content(self, file_id: str, offset: int = 0) -> AsyncIterator[bytes]:
        """Only an upload can be read from an offset."""
        number, skip = divmod(offset, CHUNK_BYTES)
        while chunks := await read_chunks(self.scripts, self.name(file_id), number):
            for chunk in chunks:
                yield zlib.decompress(chunk)[skip:]
                number, skip = number + 1, 0
        if chunks is None:
            raise RelayError(404, f"The file {file_id} went while it was being read.", code="file_not_found")

    async def delete(self, file_id: str) -> None:
        """A batch that is still reading the file keeps it, out of sight, until it ends."""
        await delete_item(self.scripts, self.name(file_id))


def store_of(request: Request) -> ItemStore:
    return ItemStore(relay_of(request).scripts, context_of(request.scope).tenant)
