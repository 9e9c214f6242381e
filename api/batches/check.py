"""Reads a whole input file before any of it runs, so that a file with a bad line costs no work."""

import hashlib
from dataclasses import dataclass, field

from api.batches.jsonl import Line, Place, Splitter
from api.batches.lines import parse_line, read_lines
from api.batches.record import Batch, Problem, problem_of
from api.dialects.registry import BATCH_ENDPOINTS
from api.files.store import ItemStore
from api.http.errors import refuse
from api.relay.catalog import Catalog
from api.relay.errors import unknown_model
from api.relay.keyring import Caller
from shared.errors import RelayError
from shared.redis.fleet import read_fleet

MAX_REQUESTS = 50_000
_MAX_LINES = 10 * MAX_REQUESTS
_MAX_PROBLEMS = 100


@dataclass
class Findings:
    model: str = ""
    total: int = 0
    id_bytes: int = 0
    problems: list[Problem] = field(default_factory=list)


async def check_input(batch: Batch, store: ItemStore, catalog: Catalog, caller: Caller) -> Findings:
    """Does not validate the lines' bodies: a bad body fails only its own line."""
    known = [model.name for model in await read_fleet(store.scripts)]
    checker = _Checker(batch, caller, list(filter(caller.may_use, known)), catalog)
    findings, splitter = checker.findings, Splitter(Place())
    try:
        async for line in read_lines(store, batch.input_file_id, splitter):
            try:
                await checker.check(line)
            except RelayError as error:
                findings.problems.append(problem_of(error, line.number))
            if reason := _reason_to_stop(findings, line):
                findings.problems.append(problem_of(reason, line.number))
                break
    except RelayError as error:
        findings.problems.append(problem_of(error, splitter.place.lines + 1))
    if not findings.total and not findings.problems:
        findings.problems.append(Problem(code="empty_file", message="The file has only blank lines."))
    return findings


def _reason_to_stop(findings: Findings, line: Line) -> RelayError | None:
    if findings.total > MAX_REQUESTS or line.number > _MAX_LINES:
        message = f"A batch takes {MAX_REQUESTS} requests at most, in {_MAX_LINES} lines. Split the file."
        return RelayError(400, message, code="too_many_tasks")
    if len(findings.problems) == _MAX_PROBLEMS:
        return RelayError(400, "The file was not read past this line.", code="too_many_errors")
    return None


class _Checker:
    def __init__(self, batch: Batch, caller: Caller, known_models: list[str], catalog: Catalog) -> None:
        self._caller = caller
        self.findings = Findings()
        self._endpoint = batch.endpoint
        self._known_models = known_models
        self._catalog = catalog
        self._first_use: dict[bytes, int] = {}  # By digest, so that long ids take no more memory.

    async def check(self, line: Line) -> None:
        if not (data := line.utf8()):
            return
        self.findings.total += 1
        request = await parse_line(data)
        custom_id = request.custom_id.encode()
        self.findings.id_bytes += len(custom_id)
        digest = hashlib.blake2b(custom_id, digest_size=12).digest()
        first = self._first_use.setdefault(digest, line.number)
        if first != line.number:
            reason = f"{request.custom_id!r} is already used on line {first}"
            raise refuse("custom_id", reason, "duplicate_custom_id")
        if request.url != self._endpoint:
            raise refuse("url", f"must be the batch's endpoint, {self._endpoint}", "mismatched_endpoint")
        self._check_model(request.body.get("model"))

    def _check_model(self, model: object) -> None:
        if not isinstance(model, str) or not 0 < len(model) <= 512:
            raise refuse("body.model", "should be the name of a model", "invalid_request")
        model = self._catalog.resolve(model, BATCH_ENDPOINTS[self._endpoint].kind)
        if not self.findings.model:
            self.findings.model = model
            self._caller.check_model(model)
            if model not in self._known_models:
                raise unknown_model(model, self._known_models)
        if model != self.findings.model:
            reason = f"a batch has one model, and an earlier line names {self.findings.model!r}"
            raise refuse("body.model", reason, "mismatched_model")
