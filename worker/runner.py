"""One job on this worker, from its claim to its last event."""

import asyncio
import logging
import time
from dataclasses import asdict, dataclass
from functools import partial

from shared.envelope import Sealed
from shared.events import Failure, Started, decode_events
from shared.log import read_all
from shared.scripts import Scripts
from worker.engine.engine import Engine, failure_of
from worker.lease import Lease
from worker.publisher import Publisher
from worker.served import ServedModel, prepare

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Runner:
    worker_id: str
    model: ServedModel
    engine: Engine
    scripts: Scripts
    publisher: Publisher

    async def load_log(self, lease: Lease) -> None:
        lease.entries = await read_all(self.scripts, lease.job_id)
        lease.logged = len(lease.entries)

    async def run(self, lease: Lease, sealed: Sealed) -> None:
        """Returns once the lease has ended, for whatever reason."""
        began = time.monotonic()
        emit = partial(self.publisher.post, lease)
        history = [event for entry in lease.entries for event in decode_events(entry.events)]
        try:
            job = sealed.open()
            # In a thread, since a huge prompt or a hard schema must not hold up the other streams.
            generation, fingerprint = await asyncio.to_thread(prepare, self.model, job, history, emit)
        except Exception as error:
            await self.fail(lease, failure_of(error))
            return
        emit([Started(self.worker_id, fingerprint, len(generation.prompt))])
        self.engine.submit(generation)
        try:
            await lease.ended.wait()
        finally:
            self.engine.abort(generation)
            fields = {
                "request_id": job.request_id,
                "resumed": bool(history),
                "ms": round((time.monotonic() - began) * 1000),
                **{name: count for name, count in asdict(generation.usage()).items() if name != "type"},
            }
            logger.info("finished" if generation.finished else "stopped", extra={"fields": fields})

    async def fail(self, lease: Lease, failure: Failure) -> None:
        self.publisher.post(lease, [failure])
        await lease.ended.wait()
