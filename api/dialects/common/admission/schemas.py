"""Refuses the schemas that cannot be enforced, after all cheaper refusals and before a job is queued."""

import contextlib
import time
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple, TypeVar

from redis.exceptions import RedisError

from api.http.resources import current_account
from api.relay.client import Relay
from shared.errors import RelayError
from shared.limits.budget import POD_CPU_S_PER_SCHEMA
from shared.protocol.job import Job, JsonObject
from shared.schemas import check_schema

T = TypeVar("T")

# After this long a request lets its key's other requests have the thread.
_TURN_S = 0.05


class DeclaredSchema(NamedTuple):
    schema: JsonObject
    param: str
    strict: bool


async def admit_schemas(relay: Relay, job: Job, schemas: Sequence[DeclaredSchema]) -> None:
    if schemas:
        await admitted(relay, job, lambda: check_schemas(schemas))


async def admitted(relay: Relay, job: Job, work: Callable[[], Awaitable[T]]) -> T:
    """Does costly work for a job only if the job could be queued."""
    await relay.check_admission(job)
    try:
        return await work()
    except RelayError:
        # The work was done, so the request counts against its key's limit as one that is queued does.
        with contextlib.suppress(RelayError, RedisError):
            await relay.check_admission(job, counts=True)
        raise


async def check_schemas(schemas: Sequence[DeclaredSchema]) -> None:
    account, waiting = current_account(), deque(schemas)

    def take_turn() -> None:
        deadline = time.monotonic() + _TURN_S
        while waiting and time.monotonic() < deadline:
            schema, param, strict = waiting.popleft()
            account.budget.limit_s += POD_CPU_S_PER_SCHEMA
            check_schema(schema, param=param, strict=strict)

    while waiting:
        await account.run(account.resources.checkers, take_turn)
