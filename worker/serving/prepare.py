"""From any job to work for any model."""

from shared.errors import RelayError
from shared.protocol.events import Event
from shared.protocol.job import Detokenize, Job, Tokenize
from worker.serving.model import Emit, Prepared, ServedModel
from worker.serving.tokenize import prepare_tokens


def prepare(model: ServedModel, job: Job, history: list[Event], emit: Emit) -> Prepared:
    if job.chat_with_pictures and "pictures" not in model.tasks:
        message = f"The model {model.name!r} cannot see pictures."
        raise RelayError(400, message, param="model", code="model_not_supported")
    if isinstance(job.task, Tokenize | Detokenize):
        return prepare_tokens(model, job.task, job.created, history)
    return model.prepare(job, history, emit)
