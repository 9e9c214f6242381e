"""One model of a library: its file, its process, and its last failure."""

import asyncio
import logging
import time
from dataclasses import dataclass, field

from shared.errors import StartupError
from shared.protocol.offer import Offer, Residence
from shared.redis.library import Demand
from worker.library.child import Child
from worker.library.fetcher import fetch_in_subprocess
from worker.library.policy import Resident
from worker.library.shelf import Entry, entry_of
from worker.library.sizing import Sized, size_up
from worker.models import fetch
from worker.models.find import local_path
from worker.plan.facts import Machine

logger = logging.getLogger(__name__)

RETRY_S = 5.0
"""After a failure, a model's requests fail at once for this long, and then the next one tries again."""
_MAX_KILLED_LOADS = 2
"""A load that was killed is tried again: it may have run out of memory, and the next one plans smaller."""


@dataclass(eq=False)
class Instance:
    child: Child
    worker_id: str
    sized: Sized
    started: float = field(default_factory=time.monotonic)
    ready: float | None = None
    used: float = 0.0
    is_leaving: bool = False


@dataclass(eq=False)
class Model:
    entry: Entry
    is_offered: bool = True
    sized: Sized | None = None
    instance: Instance | None = None
    demand: Demand = field(default_factory=Demand)
    failure: str | None = None
    failed_at: float = 0.0
    killed_loads: int = 0
    """In a row."""
    preparing: asyncio.Task[None] | None = None
    holds_claim: bool = False
    """No other library may start to load it."""
    crowded_since: float | None = None
    """Since when jobs have waited because the other workers that have it are full."""

    @property
    def name(self) -> str:
        return self.entry.config.name

    @property
    def staying(self) -> Instance | None:
        return self.instance if self.instance and not self.instance.is_leaving else None

    @property
    def finishing(self) -> Instance | None:
        return self.instance if self.demand.busy and not self.staying else None

    def update(self, entry: Entry) -> None:
        if not entry.loads_like(self.entry) or entry.config.source != self.entry.config.source:
            self.unload("its file or its options have changed")
            self.stop_preparing()
            self.sized, self.failure, self.failed_at = None, None, 0.0
        self.entry, self.is_offered = entry, True

    def withdraw(self) -> None:
        self.unload("it is no longer offered")
        self.stop_preparing()
        self.is_offered = False

    def observe(self, demand: Demand) -> None:
        now, instance, self.demand = time.monotonic(), self.instance, demand
        is_crowded = demand.waiting and demand.peers and not demand.free_slots
        self.crowded_since = (self.crowded_since or now) if is_crowded else None
        if self.failure and not demand.has_jobs and now - self.failed_at > RETRY_S:
            self.failure = None
        if instance and demand.is_registered:
            if instance.ready is None:
                instance.ready = instance.used = now
                self.killed_loads = 0
            if demand.has_jobs or demand.busy or demand.batch_busy:
                instance.used = now
            elif demand.unused_s is not None:
                instance.used = max(instance.used, now - demand.unused_s)

    def prepare(self, machine: Machine) -> None:
        """Begin to fetch the file if it is missing, and to size it up."""
        if self.preparing is None or self.preparing.done():
            self.preparing = asyncio.create_task(self._prepare(self.entry, machine))

    def stop_preparing(self) -> None:
        if self.preparing:
            self.preparing.cancel()

    def note_exit(self, instance: Instance, cause: str) -> None:
        self.instance = None
        if instance.is_leaving:
            logger.info("unloaded", extra={"fields": {"model": self.name}})
        elif instance.ready is not None:
            logger.warning("%s is no longer loaded: %s", self.name, cause)
        elif instance.child.was_killed and self.killed_loads < _MAX_KILLED_LOADS:
            self.killed_loads += 1
            logger.warning("%s will be loaded again: %s", self.name, cause)
        else:
            self.fail(cause)

    def fail(self, cause: str) -> None:
        logger.error("cannot load %s: %s", self.name, cause)
        self.sized, self.failure, self.failed_at = None, cause, time.monotonic()

    def unload(self, reason: str) -> None:
        if instance := self.staying:
            logger.info("unloading", extra={"fields": {"model": self.name, "reason": reason}})
            instance.is_leaving = True
            instance.child.drain()

    def idle_limit_s(self, default_s: float) -> float | None:
        seconds = default_s if self.demand.keep_alive_s is None else self.demand.keep_alive_s
        return None if seconds < 0 else seconds

    def resident(self) -> Resident | None:
        instance, now, demand = self.staying, time.monotonic(), self.demand
        if instance is None:
            return None
        if instance.ready is None:
            return Resident(self.name, instance.sized.memory, None)
        is_in_use = demand.busy or demand.batch_busy or demand.has_jobs
        return Resident(
            self.name,
            instance.sized.memory,
            ready_s=now - instance.ready,
            load_s=instance.ready - instance.started,
            idle_s=0 if is_in_use else now - instance.used,
            only_batches=bool(is_in_use) and not (demand.busy or demand.waiting),
        )

    def offer(self, idle_unload_s: float) -> Offer:
        config, residence = self.entry.config, None
        if (instance := self.staying) and instance.ready:
            limit, memory = self.idle_limit_s(idle_unload_s), instance.sized.memory
            expires = None if limit is None else time.time() + limit - (time.monotonic() - instance.used)
            residence = Residence(**memory._asdict(), expires=expires)
        return Offer(
            name=self.name,
            aliases=config.aliases,
            system=config.system,
            defaults=config.defaults,
            card=self.sized.card if self.sized else None,
            context=self.sized.context if self.sized else 0,
            residence=residence,
        )

    async def _prepare(self, entry: Entry, machine: Machine) -> None:
        source = entry.config.source
        try:
            if entry.path is None:
                await fetch_in_subprocess(source, lambda _: None)
            if (draft := entry.config.settings.draft_model) and local_path(draft) is None:
                await fetch_in_subprocess(draft, lambda _: None)
            file = await asyncio.to_thread(fetch, source)
            sized = await asyncio.to_thread(size_up, file, entry.config, machine)
            if entry.path is None:  # Or the next scan would take the new file for a change.
                self.entry = entry_of(self.entry.config)
            self.sized = sized
        except (StartupError, OSError) as error:
            self.fail(str(error))
        except Exception as error:
            logger.exception("sizing up %s failed unexpectedly", self.name)
            self.fail(f"reading its file failed with {type(error).__name__}")
