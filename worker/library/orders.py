"""Carries out the orders to pull and to delete that pods pass on."""

import asyncio
import contextlib
import logging

from pydantic import ValidationError
from redis.exceptions import RedisError

from shared.errors import StartupError
from shared.process.shutdown import running
from shared.protocol.orders import Order, Progress
from shared.redis import keys
from shared.redis.library import report
from shared.redis.pubsub import Subscriber
from shared.redis.scripts import Scripts
from worker.library.fetcher import fetch_in_subprocess
from worker.library.supervisor import Library
from worker.models.pulled import list_pulled, remove

logger = logging.getLogger(__name__)


async def take_orders(scripts: Scripts, library: Library) -> None:
    """One at a time, so that callers cannot start any number of downloads."""
    subscriber, turn = Subscriber(scripts), asyncio.Lock()
    async with asyncio.TaskGroup() as tasks:

        def receive(message: bytes | None) -> None:
            with contextlib.suppress(ValidationError):  # A newer pod's. It will hear nothing, and say so.
                order = Order.model_validate_json(message or b"")
                tasks.create_task(_RunningOrder(scripts, library, order).run(turn))

        subscriber.subscribe(keys.ORDERS, receive)
        await subscriber.run()


class _RunningOrder:
    def __init__(self, scripts: Scripts, library: Library, order: Order) -> None:
        self._scripts = scripts
        self._library = library
        self._order = order
        self._latest = Progress()

    async def run(self, turn: asyncio.Lock) -> None:
        ending: dict[str, object] = {"is_done": True}
        try:
            async with running(self._keep_reporting()), turn:
                logger.info(self._order.action, extra={"fields": {"model": self._order.model}})
                if self._order.action == "pull":
                    await fetch_in_subprocess(self._order.model, self._note, from_hub=True)
                else:
                    ending["was_found"] = await asyncio.to_thread(_delete, self._order.model)
                await self._library.refresh()
        except (StartupError, RedisError, OSError) as error:
            ending["error"] = str(error)
        await self._report(self._latest.model_copy(update=ending))

    def _note(self, progress: Progress) -> None:
        self._latest = progress

    async def _keep_reporting(self) -> None:
        """Also while nothing moves, since a pod takes silence for this worker's death."""
        while True:
            await self._report(self._latest)
            await asyncio.sleep(self._scripts.timers.heartbeat_s)

    async def _report(self, progress: Progress) -> None:
        with contextlib.suppress(RedisError):
            await report(
                self._scripts, self._order.id, progress.model_copy(update={"worker": self._library.owner})
            )


def _delete(name: str) -> bool:
    is_here = any(model.is_named and model.name.lower() == name.lower() for model in list_pulled())
    if is_here:
        remove(name)
    return is_here
