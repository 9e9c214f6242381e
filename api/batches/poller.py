"""Every pod takes the next step of whichever batch is due."""

import asyncio
import contextlib
import logging
import secrets
from typing import Any

from redis.exceptions import RedisError

from api.batches.record import batch_of
from api.batches.step import Step
from api.batches.transaction import Turn
from api.files.store import Item, Items
from api.http.errors import as_relay_error
from api.relay.client import Relay
from shared.errors import RelayError
from shared.process.shutdown import running

logger = logging.getLogger(__name__)

_POLL_S = 0.5


async def tend_batches(relay: Relay) -> None:
    while True:
        wait_s, token = _POLL_S, secrets.token_hex(8)
        with contextlib.suppress(RedisError):  # The relay reports it, and the step is taken again.
            taken = await relay.scripts.run("take_batch", token, _POLL_S * 1000)
            if isinstance(taken, int):
                wait_s = taken / 1000
            else:
                await _step(relay, token, *taken)
                wait_s = 0
        await asyncio.sleep(wait_s)


async def _step(relay: Relay, token: str, name: bytes, row: list[Any]) -> None:
    items = Items(relay.scripts, name.decode().partition(":")[0])
    try:
        item = Item.of(row)
        turn = Turn(items, batch_of(item), token)
    except (RelayError, ValueError):
        logger.warning("left a batch to newer pods, as this one cannot read it")
        return
    try:
        async with running(turn.keep()):
            await Step(relay, turn).take()
    except RedisError:
        raise
    except Exception as error:  # Taking the step again would only meet it again.
        await Step(relay, Turn(items, batch_of(item), token)).fail(as_relay_error(error))
