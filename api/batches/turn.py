"""A pod's short hold on a batch, and the changes that it gathers to make all at once."""

import asyncio
import contextlib
import time
from dataclasses import dataclass
from typing import Self

from redis.exceptions import RedisError

from api.batches.record import Batch, Results
from api.files.items import CHUNK_BYTES, FORMAT_VERSION, Items, new_id, pack
from api.files.record import File
from shared import keys
from shared.envelope import seal
from shared.job import Job
from shared.scripts import LEASE_S, Argument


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
    room: int
    """For more lines in the queue."""
    stored_bytes: int
    pending: int
    due: list[Pending]
    """Some of the pending lines whose jobs have ended or, if the batch is ending, of any."""


class Turn:
    """Redis takes its changes only if no other pod has had a turn since, and has lost none from before."""

    def __init__(self, items: Items, batch: Batch, token: str) -> None:
        self.items = items
        self.batch = batch
        self.size = 0
        """Of the changes so far, in bytes."""
        self._name = items.name(batch.id)
        self._token = token
        self._changes: list[Argument] = []
        self._written = {"output": bytearray(), "error": bytearray()}

    async def keep(self) -> None:
        while True:
            await asyncio.sleep(LEASE_S / 3)
            with contextlib.suppress(RedisError):
                await self.items.scripts.run("renew_batch", self._name, self._token)

    async def survey(self) -> Survey:
        room, stored_bytes, pending, due = await self.items.scripts.run(
            "survey_batch", self._name, self.batch.model, int(self.batch.ending is not None)
        )
        return Survey(room, stored_bytes, pending, [Pending.decode(*row) for row in due])

    def submit(self, job: Job, number: int, data: bytes) -> None:
        line = Pending(job.id, job.created, number, data).encode()
        self._changes += ["submit", job.id, line, seal(job), max(job.choices, 1)]
        self.size += len(line)

    def settle(self, line: Pending) -> None:
        self._changes += ["settle", line.job_id]

    def write(self, result: bytes, *, succeeded: bool) -> None:
        kind = "output" if succeeded else "error"
        self._written[kind] += result
        self._files[kind].lines += 1
        self._files[kind].bytes += len(result)
        self.size += len(result)

    async def commit(self, next_in_s: float) -> None:
        for kind, data in self._written.items():
            for start in range(0, len(data), CHUNK_BYTES):
                self._changes += ["write", self._draft(kind), pack(data[start : start + CHUNK_BYTES])]
                await asyncio.sleep(0)
        record, queue = self.batch.model_dump_json(), self.batch.model + keys.BULK
        await self.items.scripts.run(
            "step_batch", self._name, self._token, record, queue, next_in_s * 1000, *self._changes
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
            *(self._name, self._token, FORMAT_VERSION, batch.model_dump_json(), ttl_s * 1000),
            *(self.items.name(batch.input_file_id), batch.results_ttl_s * 1000, *files),
        )
        return bool(ended)

    @property
    def _files(self) -> dict[str, Results]:
        return {"output": self.batch.output, "error": self.batch.failures}

    def _draft(self, kind: str) -> str:
        return f"{self._name}:{kind}"
