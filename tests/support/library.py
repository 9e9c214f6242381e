"""A library whose children are scripted workers in the test's own event loop."""

import asyncio
from dataclasses import replace

from shared.process.shutdown import Shutdown, running
from shared.redis.scripts import Scripts
from shared.settings import LibrarySettings
from tests.support.scripted import scripted_model
from worker.library.orders import take_orders
from worker.library.shelf import Shelf
from worker.library.supervisor import Library
from worker.plan.facts import Machine
from worker.service import run_worker


class ScriptedChild:
    def __init__(self, host):
        self.host, self.shutdown, self.task = host, Shutdown(), None

    def assign(self, worker_id, sized, timers):
        self.name, self.settings = sized.settings.name, sized.settings
        self.host.children.append(self)
        self.host.most_at_once = max(self.host.most_at_once, len(self.host.loaded) + 1)
        self.task = asyncio.create_task(self._work(worker_id, timers))

    async def _work(self, worker_id, timers):
        if self.name not in self.host.unloadable:
            model = replace(scripted_model(step_s=self.host.step_s), name=self.name)
            await run_worker(self.host.redis, model, self.shutdown, timers, worker_id)

    @property
    def was_killed(self):
        return self.host.is_killing

    def drain(self):
        self.shutdown.ask(600)

    def hurry(self):
        self.shutdown.ask(0)

    close = hurry

    def ending(self):
        return "out of memory" if self.task and self.task.done() else None


class Host:
    """One `worker --config`."""

    def __init__(self, redis, timers, step_s=0.0, host_bytes=10**10, **options):
        self.redis, self.step_s, self.settings = redis, step_s, LibrarySettings(**options)
        self.children, self.unloadable, self.most_at_once = [], set(), 0
        self.is_killing = False
        self.scripts = Scripts(redis, timers)
        self.library = Library(
            self.scripts, Shelf(self.settings), Machine(host_bytes), lambda: ScriptedChild(self)
        )

    @property
    def loads(self):
        return [child.name for child in self.children]

    @property
    def loaded(self):
        return [child.name for child in self.children if child.task and not child.task.done()]

    async def run(self, shutdown):
        async with running(*([take_orders(self.scripts, self.library)] if self.settings.allow_pull else [])):
            await self.library.run(shutdown)
        await asyncio.gather(*(child.task for child in self.children))
