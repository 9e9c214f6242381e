"""Offers the shelf's models, and starts and stops their processes as the queues ask for them."""

import asyncio
import contextlib
import logging
import math
import time
from collections.abc import Callable
from functools import partial

from redis.exceptions import RedisError

from shared.errors import RelayError
from shared.process.shutdown import Shutdown, cancel_all, running
from shared.protocol.job import Priority
from shared.protocol.offer import Offer
from shared.redis import keys
from shared.redis.catalog import make_offers, new_owner
from shared.redis.library import claim_load, fail_waiting, read_demand, release_load, retire, withdraw
from shared.redis.pubsub import Subscriber
from shared.redis.scripts import Scripts
from worker.library.child import Child
from worker.library.model import Instance, Model
from worker.library.policy import TURN_S, Resident, Room, Wish, victims_for
from worker.library.shelf import Shelf
from worker.library.sizing import Sized, budget_of
from worker.models.cache import note_use
from worker.plan.facts import Machine
from worker.queue.heartbeat import new_worker_id

logger = logging.getLogger(__name__)

_PENDING_POLL_S = 0.02
_CROWDED_S = 2.0
"""How long jobs wait for full workers before one more loads their model."""
_COURTESY_S = 0.2
"""How long a library that would have to unload a model leaves the load to one that has room."""


class Library:
    def __init__(
        self, scripts: Scripts, shelf: Shelf, machine: Machine, new_child: Callable[[], Child] = Child
    ) -> None:
        self.models: dict[str, Model] = {}
        self.has_listed = asyncio.Event()
        """Pods know the models' names and settings, though files may still be on their way."""
        self.has_offered = asyncio.Event()
        self._scripts = scripts
        self._shelf = shelf
        self._machine = machine
        self._new_child = new_child
        self._spare: Child | None = None
        self.owner = new_owner()
        self._subscriber = Subscriber(scripts)
        self._wake = asyncio.Event()
        self._turn = asyncio.Lock()
        self._offers: list[Offer] = []
        self._loadable: list[str] = []
        self._offered_at = -math.inf

    async def run(self, shutdown: Shutdown) -> None:
        try:
            await self._scan()
            async with running(self._subscriber.run(), self._follow_shelf(), self._follow_queues()):
                await shutdown.asked.wait()
            for model in self.models.values():
                model.unload("the worker is stopping")
            while not shutdown.overdue.is_set() and any(
                each.child.ending() is None for each in self._instances()
            ):
                await asyncio.sleep(_PENDING_POLL_S)
        finally:
            children = [*(each.child for each in self._instances()), *filter(None, [self._spare])]
            for child in children:
                child.hurry()
            for child in children:  # Not awaited, as no cancellation may leave one behind.
                child.close()
            await cancel_all([model.preparing for model in self.models.values() if model.preparing])

    async def refresh(self) -> None:
        """Returns once the offers agree with what is on disk."""
        await self._scan()
        await self._tick()

    async def _follow_shelf(self) -> None:
        while True:
            await asyncio.sleep(self._scripts.timers.watchdog_s / 2)
            await self._scan()

    async def _follow_queues(self) -> None:
        while True:
            self._wake.clear()
            is_pending = False
            with contextlib.suppress(RedisError):  # The subscriber reports it.
                is_pending = await self._tick()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(
                    _PENDING_POLL_S if is_pending else self._scripts.timers.heartbeat_s
                ):
                    await self._wake.wait()

    async def _scan(self) -> None:
        async with self._turn:
            before = {name: model.entry for name, model in self.models.items()}
            entries = await asyncio.to_thread(self._shelf.scan)
            for name, entry in entries.items():
                if name not in self.models:
                    self.models[name] = Model(entry)
                    for channel in _doorbells(name):
                        self._subscriber.subscribe(channel, partial(self._ring, self.models[name]))
                elif self.models[name].entry is before[name]:  # Otherwise its file has arrived meanwhile.
                    self.models[name].update(entry)
            for name in self.models.keys() - entries.keys():
                self.models[name].withdraw()

    def _ring(self, model: Model, _: bytes | None) -> None:
        if not model.staying:  # A loaded model's jobs are for its own process, and cost this one nothing.
            self._wake.set()

    async def _tick(self) -> bool:
        """Returns whether something is about to change."""
        async with self._turn:
            models = list(self.models.values())
            for model in models:
                await self._reap(model)
            asked = {model.name: model.instance.worker_id if model.instance else "" for model in models}
            for model, demand in zip(
                models, await read_demand(self._scripts, self.owner, asked), strict=True
            ):
                model.observe(demand)
            self._unload_unwanted()
            wanted = [model for model in models if _is_wanted(model)]
            await self._load(
                sorted(wanted, key=lambda model: (not _is_urgent(model), -model.demand.waited_s))
            )
            await self._publish()
            self.has_listed.set()
            for model in models:
                await self._settle(model, is_wanted=model in wanted)
            is_loading = any(each.ready is None for each in self._instances())
            is_preparing = any(model.preparing and not model.preparing.done() for model in models)
            if not is_preparing:
                self.has_offered.set()
            if self._spare is None:  # At once, as a load leaves cores free for its imports.
                self._spare = self._new_child()
            return bool(wanted) or is_loading or any(each.is_leaving for each in self._instances())

    async def _reap(self, model: Model) -> None:
        instance = model.instance
        if instance is None or (cause := instance.child.ending()) is None:
            return
        await retire(self._scripts, model.name, instance.worker_id)
        instance.child.close()
        note_use(instance.sized.file.path)
        model.note_exit(instance, cause)

    def _unload_unwanted(self) -> None:
        limits, residents = self._shelf.config.limits, self._residents()
        for resident in residents:
            model = self.models[resident.name]
            limit_s = model.idle_limit_s(limits.idle_unload)
            if limit_s is not None and resident.idle_s > limit_s:
                model.unload("it is idle")
        last_used_first = sorted(self._residents(), key=lambda each: each.idle_s)
        for resident in last_used_first[limits.max_loaded or len(residents) :]:
            self.models[resident.name].unload("max_loaded was lowered")

    async def _load(self, wanted: list[Model]) -> None:
        """`wanted` is in the order of their rights to the next room."""
        room = Room(budget_of(self._machine), self._shelf.config.limits.max_loaded)
        for model in wanted:
            if model.sized is None:
                if await self._claim(model):
                    model.prepare(self._machine)
                continue
            wish = Wish(model.sized.memory, model.demand.waited_s, _is_urgent(model))
            finishing = [each.finishing.sized.memory for each in self.models.values() if each.finishing]
            victims = victims_for(wish, self._residents(), room, finishing)
            if victims is None:
                await self._release(model)
                if wish.waited_s > TURN_S:
                    return  # Smaller models would go on taking the room that it needs all of.
                continue
            is_too_soon = victims and model.demand.other_offers and wish.waited_s < _COURTESY_S
            if is_too_soon or not await self._claim(model):
                continue
            for victim in victims:
                self.models[victim.name].unload(f"{model.name} needs its room")
            if not room.holds([wish.memory, *(each.sized.memory for each in self._instances())]):
                return  # The room that is coming free is this model's.
            self._start(model, model.sized)

    def _start(self, model: Model, sized: Sized) -> None:
        child, self._spare = self._spare, None
        if child and child.ending() is not None:
            child.close()
            child = None
        model.instance = Instance(child or self._new_child(), new_worker_id(), sized)
        model.instance.child.assign(model.instance.worker_id, sized, self._scripts.timers)
        note_use(sized.file.path)
        logger.info("loading", extra={"fields": {"model": model.name, "worker": model.instance.worker_id}})

    async def _settle(self, model: Model, *, is_wanted: bool) -> None:
        """Keep or give up the model's claim, and answer the jobs that nobody will."""
        demand, name = model.demand, model.name
        if model.staying and model.staying.ready is None:
            await self._claim(model)
        elif not is_wanted:
            await self._release(model)
        if not model.is_offered:
            if await withdraw(
                self._scripts, self.owner, name, model.instance.worker_id if model.instance else ""
            ):
                message = f"The model {name!r} has been removed."
                await fail_waiting(
                    self._scripts, name, RelayError(404, message, param="model", code="model_not_found")
                )
            if model.instance is None:
                del self.models[name]
                for channel in _doorbells(name):
                    self._subscriber.unsubscribe(channel)
        elif model.failure and demand.has_jobs and not (demand.peers or demand.other_offers):
            message = f"The model {name!r} cannot be loaded: {model.failure.rstrip('.')}."
            await fail_waiting(self._scripts, name, RelayError(500, message, code="model_load_failed"))
        elif model.entry.path and not (model.sized or model.failed_at):
            model.prepare(self._machine)  # For its card, before any job asks.

    async def _claim(self, model: Model) -> bool:
        model.holds_claim = await claim_load(self._scripts, self.owner, model.name, model.demand.peers)
        return model.holds_claim

    async def _release(self, model: Model) -> None:
        if model.holds_claim:
            await release_load(self._scripts, self.owner, model.name)
            model.holds_claim = False

    async def _publish(self) -> None:
        offered = [model for model in self.models.values() if model.is_offered]
        offers = [model.offer(self._shelf.config.limits.idle_unload) for model in offered]
        lasting = [offer.model_copy(update={"residence": None}) for offer in offers]
        loadable = [model.name for model in offered if not model.failure]
        is_news = (lasting, loadable) != (self._offers, self._loadable)
        if is_news or time.monotonic() - self._offered_at > self._scripts.timers.heartbeat_s:
            await make_offers(self._scripts, self.owner, offers, loadable=loadable, is_news=is_news)
            self._offers, self._loadable, self._offered_at = lasting, loadable, time.monotonic()

    def _instances(self) -> list[Instance]:
        return [model.instance for model in self.models.values() if model.instance]

    def _residents(self) -> list[Resident]:
        return [resident for model in self.models.values() if (resident := model.resident())]


def _doorbells(model: str) -> list[str]:
    return [keys.DOORBELL + keys.queue_name(model, priority) for priority in Priority]


def _is_wanted(model: Model) -> bool:
    if not model.is_offered or model.instance or model.failure:
        return False
    if model.demand.peers:
        return model.crowded_since is not None and time.monotonic() - model.crowded_since > _CROWDED_S
    return model.demand.has_jobs


def _is_urgent(model: Model) -> bool:
    return model.demand.waiting > 0 and not model.demand.peers
