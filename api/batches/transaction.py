"""A pod's short hold on a batch, and the changes that it gathers to make all at once."""

import asyncio
import contextlib
import time
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from redis.exceptions import RedisError

from api.batches.record import Batch, Results
from api.files.record import File
from api.files.store import CHUNK_BYTES, FORMAT_VERSION, Items, new_id, pack
from shared.protocol.envelope import write_envelope
from shared.protocol.job import Job, Priority
from shared.redis import keys
from shared.redis.scripts import Argument


@dataclass(frozen=True)
class Pending:
    """A line that is a job now. With these, any pod can word the job's result, or submit it again."""

    job_id: str
    created: int
    number: int
    data: bytes

    def encode(self) -> bytes:
        return b"%d %d %b" % (self.created, self.number, self.data)

    @classmethod
    def decode(cls, job_id: bytes, stored: bytes) -> Self:
        created, number, data = stored.split(b" ", 2)
        return cls(job_id.decode(), int(created), int(number), data)


@dataclass(frozen=True)
class Survey:
    window: int
    """How many lines may be pending."""
    stored_bytes: int
    due: list[Pending]
    """Some of the pending lines whose jobs have ended or, if the batch is ending, of any."""


class Turn:
    """Redis takes its changes only if no other pod has had a turn since, and has lost none from before."""

    def __init__(self, items: Items, batch: Batch, token: str) -> None:
        self.items = items
        self.batch = batch
        self.pending = 0
        """How many lines are jobs, with the changes so far. Known from the survey on."""
        self.size = 0
        """Of the changes so far, in bytes."""
        self._name = items.name(batch.id)
        self._token = token
        self._changes: list[Argument] = []
        self._unpacked = {"output": bytearray(), "error": bytearray()}

    async def keep(self) -> None:
        while True:
            await asyncio.sleep(self.items.scripts.timers.lease_s / 3)
            with contextlib.suppress(RedisError):
                await self.items.scripts.run("renew_batch", self._name, self._token)

    async def survey(self) -> Survey:
        window, self.pending, stored_bytes, due = await self.items.scripts.run(
            "survey_batch", self._name, self.batch.model, int(self.batch.ending is not None)
        )
        return Survey(window, stored_bytes, [Pending.decode(*row) for row in due])

    def submit(self, job: Job, number: int, data: bytes) -> None:
        line = Pending(job.id, job.created, number, data).encode()
        self._changes += ["submit", job.id, line, write_envelope(job), job.slots]
        self.pending += 1
        self.size += len(line)

    def settle(self, line: Pending) -> None:
        self._changes += ["settle", line.job_id]
        self.pending -= 1

    def reserve(self, size: int) -> None:
        """Count so many bytes against the quota until the batch ends."""
        self._changes += ["reserve", size]

    async def write(self, result: Iterable[bytes], *, succeeded: bool) -> None:
        """A result can be a hundred megabytes of floats, so it is packed as it comes."""
        kind = "output" if succeeded else "error"
        for piece in result:
            self._unpacked[kind] += piece
            self._files[kind].bytes += len(piece)
            self.size += len(piece)
            while len(self._unpacked[kind]) >= CHUNK_BYTES:
                self._pack(kind)
                await asyncio.sleep(0)
        self._files[kind].lines += 1

    async def commit(self, *, has_more: bool) -> None:
        """With `has_more`, the next step is due at once."""
        for kind in self._unpacked:
            self._pack(kind)
        record = self.batch.model_dump_json()
        await self.items.scripts.run(
            "step_batch", self._name, self._token, record, self._queue, int(has_more), *self._changes
        )

    async def end(self, ttl_s: int) -> bool:
        """Instead of `commit`. Returns whether it was still this pod's turn."""
        batch = self.batch
        batch.ended_at = int(time.time())
        files: list[Argument] = []
        for kind, results in self._files.items():
            if results.lines:
                results.file_id = new_id("file-")
                filename = f"{batch.id}_{kind}.jsonl"
                file = File.new(results.file_id, results.bytes, filename, "batch_output", batch.results_ttl_s)
                files += [self._draft(kind), self.items.name(file.id), file.model_dump_json()]
        ended = await self.items.scripts.run(
            "end_batch",
            *(self._name, self._token, FORMAT_VERSION, batch.model_dump_json(), self._queue, ttl_s * 1000),
            *(self.items.name(batch.input_file_id), batch.results_ttl_s * 1000, *files),
        )
        return bool(ended)

    @property
    def _files(self) -> dict[str, Results]:
        return {"output": self.batch.output, "error": self.batch.failures}

    @property
    def _queue(self) -> str:
        return keys.queue_name(self.batch.model, Priority.BATCH)

    def _pack(self, kind: str) -> None:
        if data := self._unpacked[kind]:
            self._changes += ["write", self._draft(kind), pack(data[:CHUNK_BYTES])]
            del data[:CHUNK_BYTES]

    def _draft(self, kind: str) -> str:
        return f"{self._name}:{kind}"
