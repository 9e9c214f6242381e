"""A worker's standing in the fleet: its registration, its claims and their leases."""

import asyncio
import contextlib
import logging
import secrets
import socket
import time
from collections import Counter
from typing import Any

from redis.exceptions import RedisError

from shared.protocol.job import Priority
from shared.redis.connection import describe
from shared.redis.leases import Held, Load, Registration, claim, hand_back, hand_over, heartbeat
from shared.redis.scripts import Scripts
from worker.engine.loop import Loop
from worker.queue.lease import Lease
from worker.serving.model import ServedModel

logger = logging.getLogger(__name__)

_SECOND_LOOK_S = 0.005


def new_worker_id() -> str:
    return f"{socket.gethostname()}-{secrets.token_hex(3)}"


class Heartbeat:
    def __init__(self, scripts: Scripts, model: ServedModel, engine: Loop[Any], worker_id: str = "") -> None:
        self.worker_id = worker_id or new_worker_id()
        self.leases: set[Lease] = set()
        self.is_draining = False
        """A draining worker takes only the begun answers that no other worker could finish."""
        self.takes_jobs = True
        self._scripts = scripts
        self._timers = scripts.timers
        self._engine = engine
        self._devices = model.devices
        self._registration = Registration(
            self.worker_id,
            model.name,
            model.digest,
            model.variant,
            model.context,
            model.slots,
            "embedding" if "embed" in model.tasks else "rerank" if "rerank" in model.tasks else "chat",
            sees="pictures" in model.tasks,
        )
        self._contact_at = self._trusted_from = time.monotonic()
        self._reachable = True
        self._has_registered = False

    @property
    def held(self) -> list[Lease]:
        return [lease for lease in self.leases if not lease.ended.is_set()]

    async def claim(self) -> tuple[list[Lease], float]:
        """Returns the new leases, and in how many seconds to look again if no doorbell rings."""
        alone = any(lease.claim.quarantined and lease.priority is Priority.INTERACTIVE for lease in self.held)
        if alone or not self.takes_jobs:
            return [], self._timers.heartbeat_s
        token = secrets.token_hex(8)
        claims = await claim(
            self._scripts,
            self._registration,
            self._load(),
            token,
            is_draining=self.is_draining,
            trusts_clock=self._trusts_clock(),
        )
        leases = [Lease(won, token, logged=won.log_length) for won in claims.won]
        self.leases.update(leases)
        if claims.passed_over:
            return leases, _SECOND_LOOK_S
        # With empty queues, a look only covers a doorbell message that pub/sub has lost.
        return leases, self._timers.heartbeat_s if claims.has_left_jobs else self._timers.watchdog_s

    async def hand_back(self, lease: Lease) -> None:
        lease.ended.set()
        with contextlib.suppress(RedisError):  # Then the lease soon runs out.
            await hand_back(self._scripts, lease.job_id, lease.token, refund_try=lease.started)

    async def hand_back_below(self, priority: Priority) -> None:
        """Return all less urgent jobs to their queues."""
        for lease in self.held:
            if lease.priority > priority:
                await self.hand_back(lease)

    async def can_hand_over(self) -> bool:
        return bool(await self._movable(only_ask=True))

    async def hand_over(self) -> None:
        """Return to the queue the jobs that a peer can finish and has room for."""
        for lease in await self._movable(only_ask=False):
            lease.ended.set()

    async def beat(self) -> None:
        leases = self.held
        try:
            kept = await heartbeat(
                self._scripts,
                self._registration,
                self._load(),
                self._engine.stats().model_copy(update={"devices": self._devices}),
                [(lease.job_id, lease.token) for lease in leases],
                takes_jobs=not self.is_draining,
                trusts_clock=self._trusts_clock() and self._has_registered,
            )
        except RedisError as error:
            if self._reachable:
                logger.warning("cannot reach Redis, and will keep trying: %s", describe(error))
            self._reachable = False
            return
        if not self._reachable:
            logger.info("Redis is back")
        self._note_outage()
        self._reachable, self._contact_at = True, time.monotonic()
        self._has_registered = True
        for lease, is_kept in zip(leases, kept, strict=True):
            if not is_kept:
                lease.ended.set()

    async def run(self) -> None:
        """Runs on the event loop, so leases are renewed however long a step of the engine takes."""
        while True:
            await self.beat()
            await asyncio.sleep(self._timers.heartbeat_s)

    async def _movable(self, *, only_ask: bool) -> list[Lease]:
        leases = self.held
        jobs = [Held(lease.job_id, lease.token, lease.slots, lease.started) for lease in leases]
        try:
            moves = await hand_over(self._scripts, self._registration, jobs, only_ask=only_ask)
        except RedisError:  # `beat` reports it.
            return []
        return [lease for lease, is_moved in zip(leases, moves, strict=True) if is_moved]

    def _load(self) -> Load:
        taken, by_tenant = dict.fromkeys(Priority, 0), Counter[str]()
        for lease in self.leases:
            slots = lease.slots
            taken[lease.priority] += slots
            if slots and lease.priority is Priority.INTERACTIVE:
                by_tenant[lease.claim.tenant] += slots
        if self._engine.kv_full:
            taken[Priority.INTERACTIVE] = max(taken[Priority.INTERACTIVE], self._registration.slots)
        return Load(taken, sum(not lease.claim.slots for lease in self.leases), by_tenant)

    def _trusts_clock(self) -> bool:
        """Whether an expired lease or pod registration means that its holder is dead."""
        self._note_outage()
        return time.monotonic() >= self._trusted_from

    def _note_outage(self) -> None:
        """While Redis was away nobody could renew anything, so peers get time to catch up."""
        now = time.monotonic()
        if not self._reachable or now - self._contact_at > self._timers.lease_s / 2:
            self._trusted_from = now + self._timers.distrust_s
