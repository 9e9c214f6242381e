"""A job's events travel in numbered entries, which go to its channel and to its log alike."""

import zlib
from dataclasses import dataclass

from shared.redis.scripts import Scripts

PAGE = 256


@dataclass(frozen=True, slots=True)
class Entry:
    number: int
    checksum: int
    """Covers this entry and all before it, so a reader notices if a log was lost and written anew."""
    events: bytes

    def followed_by(self, events: bytes) -> "Entry":
        return Entry(self.number + 1, zlib.crc32(events, self.checksum), events)

    def precedes(self, other: "Entry") -> bool:
        return self.followed_by(other.events) == other

    def encode(self) -> bytes:
        return b"%d %d %b" % (self.number, self.checksum, self.events)

    @classmethod
    def decode(cls, data: bytes) -> "Entry":
        number, checksum, events = data.split(b" ", 2)
        return cls(int(number), int(checksum), events)


BEFORE_FIRST = Entry(0, 0, b"")


async def read_page(scripts: Scripts, job_id: str, after: int) -> list[Entry]:
    return [Entry.decode(data) for data in await scripts.run("read_log", job_id, after + 1, PAGE)]


async def read_all(scripts: Scripts, job_id: str) -> list[Entry]:
    entries: list[Entry] = []
    while page := await read_page(scripts, job_id, len(entries)):
        entries += page
    return entries
