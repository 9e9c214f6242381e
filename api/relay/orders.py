"""Follows an order to the libraries of a fleet until each has carried it out."""

import asyncio
import secrets
from collections.abc import AsyncGenerator
from typing import Literal

from api.relay.client import Relay
from shared.errors import RelayError
from shared.protocol.orders import Order, Progress
from shared.redis import keys
from shared.redis.library import send_order


async def give_order(relay: Relay, action: Literal["pull", "delete"], model: str) -> AsyncGenerator[Progress]:
    """Yields the progress of the library that is furthest behind. Leaving early does not stop the work."""
    order = Order(id=secrets.token_hex(16), action=action, model=model)
    inbox: asyncio.Queue[bytes | None] = asyncio.Queue()
    async with relay.listening(keys.PROGRESS + order.id, inbox.put_nowait):
        libraries = await send_order(relay.scripts, order)
        if not libraries:
            raise RelayError(503, "No worker runs with --allow-pull.", code="no_worker")
        latest: dict[str, Progress] = {}
        while sum(each.is_done for each in latest.values()) < libraries:
            try:
                message = await asyncio.wait_for(inbox.get(), relay.scripts.timers.pod_ttl_s)
            except TimeoutError:
                raise RelayError(503, f"A worker fell silent before the {action} was done.") from None
            if message:
                progress = Progress.model_validate_json(message)
                if progress.error:
                    raise RelayError(500, progress.error, code=f"{action}_failed")
                latest[progress.worker] = progress
                yield min(latest.values(), key=lambda each: (each.is_done, each.completed))
    if not any(each.was_found for each in latest.values()):
        raise RelayError(404, f"The model {model!r} has not been pulled.", code="model_not_found")
