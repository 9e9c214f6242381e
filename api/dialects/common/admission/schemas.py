"""Refuses the schemas that cannot be enforced, after all cheaper refusals and before a job is queued."""

import time
from collections import deque
from collections.abc import Sequence

from api.dialects.common.request.constraints import DeclaredSchema
from api.http.resources import current_account
from api.relay.client import Relay
from shared.limits.budget import POD_CPU_S_PER_SCHEMA
from shared.protocol.job import Job
from shared.schemas import check_schema

# After this long a request lets its key's other requests have the thread.
_TURN_S = 0.05


async def admit_schemas(relay: Relay, job: Job, schemas: Sequence[DeclaredSchema]) -> None:
    if schemas:
        await relay.if_admitted(job, lambda: check_schemas(schemas))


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
