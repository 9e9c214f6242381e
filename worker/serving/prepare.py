"""From any job to work for any model."""

from shared.protocol.events import Event
from shared.protocol.job import Detokenize, Job, Tokenize
from worker.serving.model import Emit, Prepared, ServedModel
from worker.serving.tokenize import prepare_tokens


def prepare(model: ServedModel, job: Job, history: list[Event], emit: Emit) -> Prepared:
    if isinstance(job.task, Tokenize | Detokenize):
        return prepare_tokens(model, job.task, job.created, history)
    return model.prepare(job, history, emit)
