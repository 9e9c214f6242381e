"""The changes that one step makes to a batch, gathered so that Redis applies all of them or none."""

import asyncio
import contextlib
import time
from collections.abc import Iterable

from redis.exceptions import RedisError

from api.batches.record import Batch, Results
from api.files.record import File
from api.files.store import CHUNK_BYTES, FORMAT_VERSION, ItemStore, new_id, pack
from shared.protocol.events import Usage
from shared.protocol.job import Job
from shared.redis.batches import (
    BatchLease,
    Changes,
    Pending,
    ResultFile,
    Survey,
    end_batch,
    renew_batch,
    step_batch,
    survey_batch,
)
from shared.redis.files import Quota


class Transaction:
    """The commit is fenced by the lease token."""

    def __init__(self, store: ItemStore, batch: Batch, lease: BatchLease) -> None:
        self.store = store
        self.batch = batch
        self.pending = 0
        """How many lines are jobs, counting the changes so far. Set by `survey`."""
        self.size = 0
        """The size of the changes so far, in bytes."""
        self._lease = lease
        self._changes = Changes()
        self._unpacked = {"output": bytearray(), "error": bytearray()}

    async def keep_lease(self) -> None:
        while True:
            await asyncio.sleep(self.store.scripts.timers.lease_s / 3)
            with contextlib.suppress(RedisError):
                await renew_batch(self.store.scripts, self._lease)

    async def survey(self, quota: Quota) -> Survey:
        batch = self.batch
        survey = await survey_batch(
            self.store.scripts, self._lease.name, batch.model, quota, is_ending=batch.ending is not None
        )
        self.pending = survey.pending
        return survey

    def submit(self, job: Job, number: int, data: bytes) -> None:
        self._changes.submit(job, Pending(job.id, job.created, number, data))
        self.pending += 1
        self.size += len(data)

    def settle(self, line: Pending) -> None:
        self._changes.settle(line)
        self.pending -= 1

    def spend(self, usage: Usage) -> None:
        self.batch.spend(usage)
        self._changes.spend(usage)

    def reserve(self, size: int) -> None:
        self._changes.reserve(size)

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
        await step_batch(
            self.store.scripts,
            self._lease,
            self._changes,
            model=self.batch.model,
            record=record,
            has_more=has_more,
        )

    async def end(self, ttl_s: int) -> bool:
        """Instead of `commit`. Returns whether this pod still held the lease."""
        batch = self.batch
        batch.ended_at = int(time.time())
        files: list[ResultFile] = []
        for kind, results in self._files.items():
            if results.lines:
                results.file_id = new_id("file-")
                filename = f"{batch.id}_{kind}.jsonl"
                file = File.new(results.file_id, results.bytes, filename, "batch_output", batch.results_ttl_s)
                files.append(
                    ResultFile(self._lease.draft(kind), self.store.name(file.id), file.model_dump_json())
                )
        return await end_batch(
            self.store.scripts,
            self._lease,
            model=batch.model,
            version=FORMAT_VERSION,
            record=batch.model_dump_json(),
            ttl_s=ttl_s,
            input_name=self.store.name(batch.input_file_id),
            files=files,
            files_ttl_s=batch.results_ttl_s,
        )

    @property
    def _files(self) -> dict[str, Results]:
        return {"output": self.batch.output, "error": self.batch.failures}

    def _pack(self, kind: str) -> None:
        if data := self._unpacked[kind]:
            self._changes.write(self._lease.draft(kind), pack(data[:CHUNK_BYTES]))
            del data[:CHUNK_BYTES]
