"""A batch as it is stored, and as clients see it."""

from typing import TYPE_CHECKING, Literal

from pydantic import BaseModel, Field

from api.batches.jsonl import Place
from api.dialects.registry import BATCH_ENDPOINTS
from api.http.json import Json
from shared.errors import RelayError
from shared.protocol.events import Usage
from shared.redis.files import StoredItem

if TYPE_CHECKING:
    Endpoint = str
else:
    Endpoint = Literal[tuple(BATCH_ENDPOINTS)]  # For pydantic and the CLI. mypy cannot compute a Literal.

Ending = Literal["completed", "failed", "expired", "cancelled"]


class Problem(BaseModel):
    code: str
    message: str
    param: str | None = None
    line: int | None = None


def problem_of(error: RelayError, line: int | None = None) -> Problem:
    return Problem(code=error.code or "invalid_request", message=error.message, param=error.param, line=line)


class Results(BaseModel):
    """The output or the error file."""

    lines: int = 0
    bytes: int = 0
    file_id: str | None = None
    """Set when the batch ends."""


class Batch(BaseModel):
    id: str
    endpoint: Endpoint
    input_file_id: str
    completion_window: str
    metadata: dict[str, str] | None
    created_at: int
    expires_at: int
    results_ttl_s: int

    model: str = ""
    total: int = 0
    in_progress_at: int | None = None
    """Once this is set, `model` and `total` are known."""
    place: Place = Place()
    """The lines before this place have become jobs or results."""
    taken: int = 0
    """How many lines before `place` are not blank."""
    output: Results = Results()
    failures: Results = Results()
    usage: Usage = Field(default_factory=lambda: Usage(0, 0))
    problems: list[Problem] = []
    ending: Ending | None = None
    """The batch's final status. Once this is set, no line is submitted."""
    finalizing_at: int | None = None
    ended_at: int | None = None
    cancelling_at: int | None = Field(None, exclude=True)
    """Stored beside the record, which only a step may write."""

    @property
    def status(self) -> str:
        if self.cancelling_at:
            return "cancelled" if self.ended_at else "cancelling"
        if self.ending:
            return self.ending if self.ended_at else "finalizing"
        return "in_progress" if self.in_progress_at else "validating"

    def spend(self, usage: Usage) -> None:
        self.usage.prompt_tokens += usage.prompt_tokens
        self.usage.completion_tokens += usage.completion_tokens
        self.usage.cached_tokens += usage.cached_tokens
        self.usage.reasoning_tokens += usage.reasoning_tokens


def batch_of(item: StoredItem) -> Batch:
    batch = Batch.model_validate_json(item.record)
    batch.cancelling_at = item.cancelling_at
    return batch


def render_batch(batch: Batch) -> Json:
    """What is not known yet is left out, as OpenAI's schema allows no nulls."""
    problems, usage = [problem.model_dump() for problem in batch.problems], batch.usage
    same = {"id", "endpoint", "input_file_id", "completion_window", "metadata"}
    times = {"created_at", "expires_at", "in_progress_at", "finalizing_at"}
    fields = {
        "object": "batch",
        **batch.model_dump(include=same | times),
        "status": batch.status,
        "cancelling_at": batch.cancelling_at,
        **({f"{batch.status}_at": batch.ended_at} if batch.ended_at else {}),
        "model": batch.model or None,
        "output_file_id": batch.output.file_id,
        "error_file_id": batch.failures.file_id,
        "errors": {"object": "list", "data": problems} if problems else None,
        "request_counts": {
            "total": batch.total,
            "completed": batch.output.lines,
            "failed": batch.failures.lines,
        },
        "usage": {
            "input_tokens": usage.prompt_tokens,
            "input_tokens_details": {"cached_tokens": usage.cached_tokens},
            "output_tokens": usage.completion_tokens,
            "output_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
            "total_tokens": usage.prompt_tokens + usage.completion_tokens,
        },
    }
    return {name: value for name, value in fields.items() if value is not None}
