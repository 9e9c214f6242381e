"""One step of a batch: write down the lines that have ended, and queue the next few."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Iterator

from redis.exceptions import RedisError

from api.answer import usage_of
from api.batches.check import check_input
from api.batches.jsonl import Splitter
from api.batches.lines import RequestLine, order_line, parse_line, read_lines
from api.batches.record import Ending, Problem
from api.batches.results import Result, request_id
from api.batches.turn import Pending, Turn
from api.errors import as_relay_error
from api.jobs import Origin
from api.relay import Relay
from api.reply import Order
from shared.errors import RelayError
from shared.events import Event, Failure, Usage

logger = logging.getLogger(__name__)

# A step ends soon after either, so that its memory and its time do not depend on the file.
_MAX_BYTES = 1024 * 1024
_MAX_LINES = 256
_BUSY_PAUSE_S = 0.05
_IDLE_PAUSE_S = 0.25


class Step:
    def __init__(self, relay: Relay, turn: Turn) -> None:
        self._relay = relay
        self._turn = turn
        self._batch = turn.batch

    async def take(self) -> bool:
        """Returns whether there was anything to do."""
        batch, turn = self._batch, self._turn
        if not batch.in_progress_at:
            await self._validate()
            return True
        if batch.cancelling_at or time.time() > batch.expires_at:
            self._stop("cancelled" if batch.cancelling_at else "expired")
        survey = await turn.survey()
        if not survey.pending and batch.taken == batch.total:
            await self._end("completed")
            return True
        for line in survey.due:
            if turn.size < _MAX_BYTES:
                await self._collect(line)
        if batch.taken < batch.total:
            self._stop_if_full(survey.stored_bytes)
            await self._feed(_MAX_LINES if batch.ending else survey.room)
        is_behind = batch.ending or turn.size >= _MAX_BYTES
        await turn.commit(0 if is_behind else _BUSY_PAUSE_S if turn.size else _IDLE_PAUSE_S)
        return bool(turn.size)

    async def fail(self, error: RelayError) -> None:
        """For a batch whose remaining lines cannot even be listed. It keeps the results that it has."""
        self._batch.problems.append(Problem(code=error.code or "server_error", message=error.message))
        self._batch.ending = None
        await self._end("failed")

    async def _validate(self) -> None:
        batch = self._batch
        findings = await check_input(batch, self._turn.items)
        if findings.problems:
            batch.problems = findings.problems
            await self._end("failed")
        else:
            batch.model, batch.total, batch.in_progress_at = findings.model, findings.total, int(time.time())
            await self._turn.commit(0)

    def _stop(self, ending: Ending) -> None:
        if not self._batch.ending:
            self._batch.ending = ending
            self._batch.finalizing_at = self._batch.in_progress_at and int(time.time())

    def _stop_if_full(self, stored_bytes: int) -> None:
        quota_mb = self._relay.settings.file_quota_mb
        if stored_bytes > quota_mb * 1e6 and not self._batch.ending:
            message = f"The results do not fit into the server's quota of {quota_mb:g} MB (--file-quota-mb)."
            self._batch.problems.append(Problem(code="storage_quota_exceeded", message=message))
            self._stop("failed")

    async def _end(self, ending: Ending) -> None:
        batch = self._batch
        self._stop(ending)
        if await self._turn.end(self._relay.settings.file_ttl):
            counts = {"completed": batch.output.lines, "failed": batch.failures.lines}
            logger.info(
                "a batch ended", extra={"fields": {"batch": batch.id, "status": batch.status, **counts}}
            )

    async def _feed(self, room: int) -> None:
        batch, turn = self._batch, self._turn
        if room <= 0:
            return
        last = min(batch.taken + room, batch.taken + _MAX_LINES, batch.total)
        async with contextlib.aclosing(
            read_lines(turn.items, batch.input_file_id, Splitter(batch.place))
        ) as lines:
            while batch.taken < last and turn.size < _MAX_BYTES:
                line = await anext(lines)
                if data := line.utf8():
                    await self._begin(line.number, data)
                    batch.taken += 1
                    await asyncio.sleep(0)
                batch.place = line.after

    async def _begin(self, number: int, data: bytes) -> None:
        request = await parse_line(data)
        result = Result(self._batch.id, number, request.custom_id)
        if self._batch.ending:
            self._turn.write(result.not_run(self._batch.ending), succeeded=False)
            return
        with self._failing(result):
            origin = Origin(self._turn.items.tenant, request_id(self._batch.id, number))
            self._turn.submit((await self._order(request, data, origin)).job, number, data)

    async def _collect(self, line: Pending) -> None:
        events = await self._relay.detached.events(line.job_id)
        last = events[-1] if events else None
        self._turn.settle(line)
        # A 503 asks for the request to be sent again, and here there is no client to do that.
        if not isinstance(last, Usage | Failure) or (isinstance(last, Failure) and last.status == 503):
            await self._begin(line.number, line.data)
            return
        request = await parse_line(line.data)
        result = Result(self._batch.id, line.number, request.custom_id)
        with self._failing(result):
            tenant, name = self._turn.items.tenant, request_id(self._batch.id, line.number)
            origin = Origin(tenant, name, job_id=line.job_id, created=line.created)
            await self._answer(await self._order(request, line.data, origin), events, result)

    async def _answer(self, order: Order, events: list[Event], result: Result) -> None:
        if isinstance(failure := events[-1], Failure):
            failure.param = order.params.get(failure.param or "", failure.param)
            raise failure.error()
        body = order.dialect.whole(events)
        if order.keep:
            await order.keep()
        self._turn.write(result.answered(body), succeeded=True)
        self._batch.spend(usage_of(events))

    async def _order(self, request: RequestLine, data: bytes, origin: Origin) -> Order:
        return await order_line(request, len(data), self._batch.endpoint, origin, self._relay)

    @contextlib.contextmanager
    def _failing(self, result: Result) -> Iterator[None]:
        """One line's fault ends no other. But if Redis is away, the whole step is taken again."""
        try:
            yield
        except RedisError:
            raise
        except Exception as error:
            self._turn.write(result.failed(as_relay_error(error)), succeeded=False)
