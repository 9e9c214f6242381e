"""A worker's standing in the fleet: its registration, its claims and their leases."""

import asyncio
import contextlib
import logging
import secrets
import socket
import time
from typing import Any

from redis.exceptions import RedisError

from shared.redis.connection import describe
from shared.redis.scripts import LEASE_S, Argument, Scripts
from worker.engine.loop import Loop
from worker.queue.lease import Lease
from worker.serving.generation import AnyModel

logger = logging.getLogger(__name__)

HEARTBEAT_S = 0.5


class Membership:
    def __init__(self, scripts: Scripts, model: AnyModel, engine: Loop[Any]) -> None:
        self.id = f"{socket.gethostname()}-{secrets.token_hex(3)}"
        self.leases: set[Lease] = set()
        self.open = True
        """Whether it takes new jobs."""
        self._scripts = scripts
        self._model = model
        self._engine = engine
        self._slots = model.backend.capacity.slots
        self._contact_at = self._trusted_from = time.monotonic()
        self._reachable = True

    @property
    def busy(self) -> int:
        """Bulk jobs do not count, as they give way."""
        taken = sum(lease.slots for lease in self.leases if not lease.bulk)
        return max(taken, self._slots) if self._engine.crowded else taken

    @property
    def _load(self) -> tuple[int, int, int]:
        return self._slots, self.busy, sum(lease.slots for lease in self.leases if lease.bulk)

    async def claim(self) -> tuple[list[Lease], bool]:
        """Returns the new leases, and whether a job was left for a peer that may not come for it."""
        if not self.open or self.busy >= self._slots:
            return [], False
        token = secrets.token_hex(8)
        passed_over, rows = await self._scripts.run(
            "claim", self._model.name, self.id, token, *self._load, self._trusts_clock()
        )
        leases = [
            Lease(job_id.decode(), token, weight, bool(alone), bool(bulk), logged=logged)
            for job_id, alone, bulk, weight, logged in rows
        ]
        self.leases.update(leases)
        return leases, bool(passed_over)

    async def hand_back(self, lease: Lease) -> None:
        """Does nothing to a job that has ended or is another's. If it fails, the lease soon runs out."""
        lease.ended.set()
        with contextlib.suppress(RedisError):
            await self._scripts.run("hand_back", lease.job_id, lease.token, int(lease.started))

    async def hand_back_bulk(self) -> None:
        for lease in [lease for lease in self.leases if lease.bulk and not lease.ended.is_set()]:
            await self.hand_back(lease)

    async def beat(self) -> int:
        """Returns how many slots are free on peers that could resume this worker's jobs."""
        leases = [lease for lease in self.leases if not lease.ended.is_set()]
        args: list[Argument] = [
            *(self._model.name, self.id, self._model.digest, self._model.backend.capacity.context),
            *(*self._load, int(self.open), self._engine.stats().model_dump_json()),
            int(self._model.embeds),
            self._trusts_clock(),
            *(part for lease in leases for part in (lease.job_id, lease.token)),
        ]
        try:
            peer_room, kept = await self._scripts.run("worker_heartbeat", *args)
        except RedisError as error:
            if self._reachable:
                logger.warning("cannot reach Redis, and will keep trying: %s", describe(error))
            self._reachable = False
            return 0
        if not self._reachable:
            logger.info("Redis is back")
        self._trusts_clock()
        self._reachable, self._contact_at = True, time.monotonic()
        for lease, is_kept in zip(leases, kept, strict=True):
            if not is_kept:
                lease.ended.set()
        return int(peer_room)

    async def run(self) -> None:
        """Runs on the event loop, so leases are renewed however long a step of the engine takes."""
        while True:
            await self.beat()
            await asyncio.sleep(HEARTBEAT_S)

    def _trusts_clock(self) -> int:
        """While Redis was away nobody could renew anything, so for a while no lease or pod counts as dead."""
        now = time.monotonic()
        if not self._reachable or now - self._contact_at > LEASE_S / 2:
            self._trusted_from = now + 2 * LEASE_S
        return int(now >= self._trusted_from)
