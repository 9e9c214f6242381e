"""A job's events travel in numbered entries, which go to its channel and to its log alike."""

import zlib
from dataclasses import dataclass

from shared.protocol.events import Event, decode_events
from shared.redis.scripts import Argument, Scripts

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


@dataclass(frozen=True, slots=True)
class Append:
    job_id: str
    token: str
    entry: Entry
    is_last: bool


async def append(scripts: Scripts, appends: list[Append]) -> list[int | None]:
    """Log and publish entries. Returns each log's length afterwards, or None where the lease is lost.

    An entry that is not its log's next one is skipped, so appending twice is harmless.
    """
    args: list[Argument] = []
    for each in appends:
        args += [each.job_id, each.token, each.entry.number, each.is_last, each.entry.encode()]
    return [None if length < 0 else length for length in await scripts.run("append", *args)]


def events_in(entries: list[Entry]) -> list[Event]:
    return [event for entry in entries for event in decode_events(entry.events)]


async def read_page(scripts: Scripts, job_id: str, after: int) -> list[Entry]:
    return [Entry.decode(data) for data in await scripts.run("read_log", job_id, after + 1, PAGE)]


async def read_all(scripts: Scripts, job_id: str) -> list[Entry]:
    entries: list[Entry] = []
    while page := await read_page(scripts, job_id, len(entries)):
        entries += page
    return entries
