"""How a job lies in Redis: as JSON inside arq's envelope, which is JSON too. Never pickle."""

from dataclasses import dataclass, field
from typing import Any

from arq.jobs import serialize_job
from pydantic import ValidationError
from pydantic_core import from_json, to_json

from shared.errors import RelayError
from shared.protocol.job import FORMAT_VERSION, Job

FUNCTION = "generate"

# A worker of the first release refuses a job with a field that it does not know. Most requests have this one,
# and can do without it, so it lies beside the job, where that worker does not look.
_SOFT_FIELD = "uses_model_defaults"


@dataclass(frozen=True)
class RawJob:
    """A stored job that has not been checked yet. arq logs the repr of its arguments, so this has none."""

    fields: dict[str, Any] = field(repr=False)

    def parse(self) -> Job:
        version = self.fields.get("version")
        if version != FORMAT_VERSION:
            raise _too_new(f"job format {version}")
        try:
            return Job.model_validate(self.fields)
        except ValidationError as error:
            raise _too_new("the job's " + ".".join(map(str, error.errors()[0]["loc"]))) from None


def write_envelope(job: Job) -> bytes:
    fields = job.model_dump(exclude_defaults=True)
    soft = {_SOFT_FIELD: True} if fields["sampling"].pop(_SOFT_FIELD, False) else {}
    return serialize_job(
        FUNCTION, (fields,), {}, None, job.created * 1000, serializer=lambda arq: to_json(arq | soft)
    )


def read_envelope(data: bytes) -> dict[str, Any]:
    envelope: dict[str, Any] = from_json(data)
    if envelope.get(_SOFT_FIELD):
        envelope["a"][0]["sampling"][_SOFT_FIELD] = True
    return {**envelope, "a": [RawJob(fields) for fields in envelope["a"]]}


def _too_new(what: str) -> RelayError:
    message = f"The worker does not know {what}. Upgrade the workers before the API."
    return RelayError(500, message, code="unsupported_job")
