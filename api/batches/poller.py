"""Every pod takes the next step of whichever batch is due."""

import asyncio
import contextlib
import logging
import secrets

from redis.exceptions import RedisError

from api.batches.record import batch_of
from api.batches.step import BatchStep
from api.batches.transaction import Transaction
from api.files.store import ItemStore, checked
from api.http.errors import as_relay_error
from api.http.resources import Account, Resources
from api.relay.client import Relay
from shared.errors import RelayError
from shared.process.shutdown import running
from shared.redis.batches import BatchLease, leave_batch, take_batch
from shared.redis.files import StoredItem

logger = logging.getLogger(__name__)

_POLL_S = 0.5
_MAX_TRIES = 3


async def poll_batches(relay: Relay) -> None:
    last: BatchLease | None = None
    resources = Resources(relay.settings.request_memory_mb)  # Its own, so no request holds up a step.
    while True:
        wait_s = _POLL_S
        with contextlib.suppress(RedisError):  # The watchdog reports an outage, and the step is retried.
            taken = await take_batch(relay.scripts, secrets.token_hex(8), _POLL_S, last)
            if isinstance(taken, tuple):
                last = taken[0]
                with Account(resources, last.tenant).opened():
                    await _step(relay, *taken)
                wait_s = 0
            else:
                wait_s = taken
        await asyncio.sleep(wait_s)


async def _step(relay: Relay, lease: BatchLease, item: StoredItem) -> None:
    store = ItemStore(relay.scripts, lease.tenant)
    try:
        transaction = Transaction(store, batch_of(checked(item)), lease)
    except (RelayError, ValueError):
        logger.warning("left a batch to newer pods, as this one cannot read it")
        return
    try:
        if lease.lost_steps >= _MAX_TRIES:
            message = f"The batch was given up, as {_MAX_TRIES} pods in a row died while they worked on it."
            raise RelayError(500, message, code="batch_abandoned")
        async with running(transaction.keep_lease()):
            await BatchStep(relay, transaction).take()
    except asyncio.CancelledError:
        with contextlib.suppress(RedisError):
            await leave_batch(relay.scripts, lease)
        raise
    except RedisError:
        raise
    except Exception as error:  # A retry would hit the same error, so fail the batch.
        await BatchStep(relay, Transaction(store, batch_of(item), lease)).fail(as_relay_error(error))
