"""One step of a batch: write down the lines that have ended, and queue the next few."""

import asyncio
import contextlib
import logging
import time
from collections.abc import AsyncIterator

from redis.exceptions import RedisError

from api.batches.check import check_input
from api.batches.jsonl import Splitter
from api.batches.lines import RequestLine, parse_line, read_lines, translate_line
from api.batches.record import Ending, problem_of
from api.batches.results import Result, request_id
from api.batches.transaction import Transaction
from api.dialects.common.admission.pictures import keep_pictures
from api.dialects.common.admission.schemas import check_schemas
from api.dialects.common.prepared import PreparedRequest
from api.dialects.common.render.fold import usage_of
from api.dialects.common.request.origin import Origin
from api.files.quota import FileQuota
from api.http.errors import as_relay_error
from api.relay.client import Relay
from shared.errors import RelayError
from shared.protocol.events import Event, Failure, Usage
from shared.redis.batches import Pending

logger = logging.getLogger(__name__)

# A step ends soon after any limit, so that its memory and time do not depend on what the file holds.
_MAX_BYTES = 1024 * 1024
_MAX_LINES = 256
_MAX_S = 1.0
# The compressed size of the error line for a request that did not run, without its custom_id.
_NOT_RUN_BYTES = 24


class BatchStep:
    def __init__(self, relay: Relay, transaction: Transaction) -> None:
        self._relay = relay
        self._transaction = transaction
        self._batch = transaction.batch
        self._clock = asyncio.get_running_loop().time
        self._deadline = self._clock() + _MAX_S

    @property
    def _is_full(self) -> bool:
        size = self._transaction.size
        return size >= _MAX_BYTES or (size > 0 and self._clock() > self._deadline)

    async def take(self) -> None:
        batch, transaction = self._batch, self._transaction
        if not batch.in_progress_at:
            await self._validate()
            return
        if batch.cancelling_at or time.time() > batch.expires_at:
            self._stop("cancelled" if batch.cancelling_at else "expired")
        quota = await self._quota()
        quota.caller.check_model(batch.model)
        survey = await transaction.survey(quota.for_results)
        if not transaction.pending and batch.taken == batch.total:
            await self._end("completed")
            return
        for line in survey.due:
            if not self._is_full:
                await self._collect(line)
        if batch.taken < batch.total:
            if survey.room_bytes < 0 and not batch.ending:
                batch.problems.append(problem_of(quota.reached("the batch's results")))
                self._stop("failed")
            await self._submit_lines(
                _MAX_LINES if batch.ending else min(survey.window - transaction.pending, _MAX_LINES)
            )
        await transaction.commit(has_more=bool(batch.ending) or self._is_full)

    async def fail(self, error: RelayError) -> None:
        """Later steps list the remaining lines. If that fails too, the batch ends with what it has."""
        batch = self._batch
        if (problem := problem_of(error)) not in batch.problems:
            batch.problems.append(problem)
        if batch.in_progress_at and not batch.ending:
            self._stop("failed")
            await self._transaction.commit(has_more=True)
        else:
            await self._end("failed")

    async def _quota(self) -> FileQuota:
        """Raises if the key was revoked, which fails the batch. Its remaining lines are still listed."""
        keyring, tenant = self._relay.keyring, self._transaction.store.tenant
        return FileQuota(
            self._relay, keyring.anonymous if self._batch.ending else await keyring.of_tenant(tenant)
        )

    async def _validate(self) -> None:
        batch, quota = self._batch, await self._quota()
        findings = await check_input(batch, self._transaction.store, self._relay.catalog, quota.caller)
        if findings.problems:
            batch.problems = findings.problems
            await self._end("failed")
            return
        batch.model = findings.model
        # However the batch ends, every line must fit into one of its files.
        needed = findings.id_bytes + findings.total * _NOT_RUN_BYTES
        if (await self._transaction.survey(quota.for_new_work)).room_bytes < needed:
            raise quota.reached("the batch's results")
        self._transaction.reserve(needed)
        batch.total, batch.in_progress_at = findings.total, int(time.time())
        await self._transaction.commit(has_more=True)

    def _stop(self, ending: Ending) -> None:
        if not self._batch.ending:
            self._batch.ending = ending
            if self._batch.in_progress_at:
                self._batch.finalizing_at = int(time.time())

    async def _end(self, ending: Ending) -> None:
        batch = self._batch
        self._stop(ending)
        if await self._transaction.end(self._relay.settings.file_ttl):
            counts = {"completed": batch.output.lines, "failed": batch.failures.lines}
            logger.info(
                "a batch ended", extra={"fields": {"batch": batch.id, "status": batch.status, **counts}}
            )

    async def _submit_lines(self, room: int) -> None:
        batch, transaction = self._batch, self._transaction
        last = min(batch.taken + room, batch.total)
        lines = read_lines(transaction.store, batch.input_file_id, Splitter(batch.place))
        async with contextlib.aclosing(lines):
            while batch.taken < last and not self._is_full:
                line = await anext(lines)
                if data := line.utf8():
                    await self._begin(line.number, data, await parse_line(data))
                    batch.taken += 1
                    await asyncio.sleep(0)
                batch.place = line.after

    async def _begin(self, number: int, data: bytes, request: RequestLine) -> None:
        result = Result(self._batch.id, number, request.custom_id)
        if self._batch.ending:
            await self._transaction.write(result.not_run(self._batch.ending), succeeded=False)
            return
        async with self._catching_line_errors(result):
            origin = Origin(
                self._transaction.store.tenant,
                request_id(self._batch.id, number),
                catalog=self._relay.catalog,
            )
            prepared = await self._translate(request, data, origin)
            await check_schemas(prepared.schemas)
            job = await keep_pictures(self._relay, prepared.job, prepared.media)
            self._transaction.submit(job, number, data)

    async def _collect(self, line: Pending) -> None:
        self._transaction.settle(line)
        request = await parse_line(line.data)
        result = Result(self._batch.id, line.number, request.custom_id)
        async with self._catching_line_errors(result):
            events = await self._relay.background.events(line.job_id)
            if not _is_final(events):
                await self._begin(line.number, line.data, request)
                return
            tenant, name = self._transaction.store.tenant, request_id(self._batch.id, line.number)
            origin = Origin(
                tenant, name, job_id=line.job_id, created=line.created, catalog=self._relay.catalog
            )
            await self._write_result(await self._translate(request, line.data, origin), events, result)

    async def _write_result(self, prepared: PreparedRequest, events: list[Event], result: Result) -> None:
        if isinstance(failure := events[-1], Failure):
            raise prepared.with_own_param(failure.error())
        answer = result.answered(prepared.renderer.body(events))
        if prepared.save:
            await prepared.save()
        await self._transaction.write(answer, succeeded=True)
        self._transaction.spend(usage_of(events))

    async def _translate(self, request: RequestLine, data: bytes, origin: Origin) -> PreparedRequest:
        return await translate_line(request, len(data), self._batch.endpoint, origin, self._relay)

    @contextlib.asynccontextmanager
    async def _catching_line_errors(self, result: Result) -> AsyncIterator[None]:
        """An error fails only its own line, except a Redis error, for which the whole step is retried."""
        try:
            yield
        except RedisError:
            raise
        except Exception as error:
            await self._transaction.write(result.failed(as_relay_error(error)), succeeded=False)


def _is_final(events: list[Event]) -> bool:
    """A 503 asks for the request to be sent again, and here there is no client to do that."""
    last = events[-1] if events else None
    return isinstance(last, Usage) or (isinstance(last, Failure) and last.status != 503)
