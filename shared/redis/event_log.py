"""A job's events travel in numbered entries, which go to its channel and to its log alike."""

import zlib
from dataclasses import dataclass, field

from shared.protocol.events import Event, Failure, decode_events
from shared.redis.jobs import Spent
from shared.redis.scripts import Argument, Scripts

PAGE = 256

UNREADABLE = Failure(
    500,
    "The answer holds an event that this process cannot read: it is damaged, or a newer worker wrote it.",
    code="unreadable_event",
)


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
        """A damaged entry has no number, and its events are unreadable."""
        try:
            number, checksum, events = data.split(b" ", 2)
            return cls(int(number), int(checksum), events)
        except ValueError:
            return cls(0, 0, b"")

    def read(self) -> list[Event]:
        """At least one event. An entry that cannot be decoded fails its own job, and nothing else."""
        try:
            return decode_events(self.events) or [UNREADABLE]
        except ValueError:
            return [UNREADABLE]


BEFORE_FIRST = Entry(0, 0, b"")


@dataclass(frozen=True, slots=True)
class Binding:
    """What a worker must have to go on with an answer."""

    variant: str = ""
    context: int = 0


@dataclass(frozen=True, slots=True)
class Append:
    job_id: str
    token: str
    entry: Entry
    is_last: bool
    spent: Spent = field(default_factory=Spent)
    """The entry's own tokens, which are charged as it is logged."""
    binding: Binding = Binding()


@dataclass(frozen=True, slots=True)
class Receipt:
    log_length: int | None
    """None if the lease is lost."""
    overdrawn: bool
    """The job's key is so far past its token limit that the job must end."""


async def append(scripts: Scripts, appends: list[Append]) -> list[Receipt]:
    """Log and publish entries.

    An entry that is not its log's next one is skipped, so appending twice is harmless.
    """
    args: list[Argument] = []
    for each in appends:
        args += [each.job_id, each.token, each.entry.number, each.is_last, each.entry.encode()]
        args += [each.spent.prompt, each.spent.answer, each.binding.variant, each.binding.context]
    rows = await scripts.run("append", *args)
    return [Receipt(None if length < 0 else length, bool(overdrawn)) for length, overdrawn in rows]


def events_in(entries: list[Entry]) -> list[Event]:
    """Up to the first failure, which is the log's end unless an entry is unreadable."""
    events: list[Event] = []
    for entry in entries:
        events += entry.read()
        if isinstance(events[-1], Failure):
            break
    return events


async def read_page(scripts: Scripts, job_id: str, after: int) -> list[Entry]:
    return [Entry.decode(data) for data in await scripts.run("read_log", job_id, after + 1, PAGE)]


async def read_all(scripts: Scripts, job_id: str) -> list[Entry]:
    entries: list[Entry] = []
    while page := await read_page(scripts, job_id, len(entries)):
        entries += page
    return entries
