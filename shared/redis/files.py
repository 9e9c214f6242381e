"""Files, and what batches share with them. Both are items, named tenant:id. See lua/items/prelude.lua."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Self

from shared.redis.scripts import Scripts

Direction = Literal["asc", "desc"]
Verdict = Literal["ok", "full", "lost"]
"""Done, refused by the quota, or refused because Redis no longer has what the write builds on."""


class Quota(NamedTuple):
    shared_bytes: float
    unnamed_keys: int
    """With the named ones, these are each sure of an even share."""
    own_bytes: float
    """If not 0, it stands in place of the other two."""


@dataclass(frozen=True)
class StoredItem:
    version: int
    record: bytes
    cancelling_at: int | None

    @classmethod
    def decode(cls, row: list[Any]) -> Self:
        version, record, cancelling_at = row
        return cls(int(version), record, int(cancelling_at) if cancelling_at else None)


def decode_verdict(reply: bytes) -> Verdict:
    verdicts: dict[bytes, Verdict] = {b"ok": "ok", b"full": "full", b"lost": "lost"}
    return verdicts[reply]


async def read_item(scripts: Scripts, name: str) -> StoredItem | None:
    row = await scripts.run("read_item", name)
    return StoredItem.decode(row) if row else None


async def list_items(
    scripts: Scripts, tenant: str, order: Direction, *, after: str, before: str
) -> tuple[list[StoredItem], str]:
    """One page of the items between two ids, and the id to go on after, which is empty at the end."""
    last, rows = await scripts.run("list_items", tenant, order, after, before)
    return [StoredItem.decode(row) for row in rows], last.decode()


async def delete_item(scripts: Scripts, name: str) -> None:
    await scripts.run("delete_item", name)


async def read_chunks(scripts: Scripts, name: str, first: int) -> list[bytes] | None:
    """The next few chunks: an empty list at the file's end, and None if the file has gone."""
    chunks: list[bytes] | None = await scripts.run_with_retry("read_chunks", name, first)
    return chunks


async def upload_chunk(scripts: Scripts, name: str, number: int, chunk: bytes, *, quota: Quota) -> Verdict:
    return decode_verdict(await scripts.run_with_retry("upload_chunk", name, number, chunk, *quota))


async def finish_upload(
    scripts: Scripts, name: str, *, chunks: int, version: int, record: str, ttl_s: int
) -> Verdict:
    """List the file, if Redis still has all of its chunks."""
    return decode_verdict(
        await scripts.run_with_retry("finish_upload", name, chunks, version, record, ttl_s * 1000)
    )
