"""How a job becomes work for an embedding model."""

from collections.abc import Callable

from shared.errors import RelayError
from shared.protocol.events import Event, Tokens, Vectors
from shared.protocol.job import Detokenize, Embed, Job, Tokenize
from worker.embedding.work import Embedding
from worker.formats.raw import check_tokens
from worker.serving.generation import EmbeddingModel, fingerprint_of, listing_of, written_under

_FOREIGN_IDS = (
    " Token ids must be this model's own. LangChain sends OpenAI's unless check_embedding_ctx_length=False."
)


def prepare_embedding(
    model: EmbeddingModel, job: Job, history: list[Event], emit: Callable[[list[Event]], None]
) -> tuple[Embedding, str]:
    """Check every input, and skip those that earlier workers embedded. Also returns the job's fingerprint."""
    match task := job.task:
        case Embed():
            work = Embedding(_inputs(model, task), _dimensions(model, task), emit)
        case Tokenize(source=str(text)):
            vocabulary = model.vocabulary
            tokens = vocabulary.encode(text) if task.reads_markers else vocabulary.tokenize(text)
            tokens = model.framed(tokens) if task.adds_bos else tokens
            listing = listing_of(0, tokens, vocabulary, spelled=task.reports == "pieces")
            work = Embedding([tokens], 0, emit, done=1, opening=listing)
        case Detokenize():
            check_tokens(task.tokens, model.vocabulary, "tokens")
            listing = listing_of(0, task.tokens, model.vocabulary)
            work = Embedding([task.tokens], 0, emit, done=1, opening=listing)
        case _:
            message = f"The model {job.model!r} makes embeddings and generates no text. Use /v1/embeddings."
            raise RelayError(400, message, param="model", code="model_not_supported")
    fingerprint = fingerprint_of(model.digest, work.inputs)
    for event in written_under(fingerprint, history):
        if isinstance(event, Vectors):
            work.done += len(event.base64)
        elif isinstance(event, Tokens):
            work.opening = None
    return work, fingerprint


def _dimensions(model: EmbeddingModel, task: Embed) -> int:
    width = model.backend.width
    if task.dimensions and task.dimensions > width:
        raise RelayError(400, f"dimensions: this model's vectors have only {width}.", param="dimensions")
    return task.dimensions or width


def _inputs(model: EmbeddingModel, task: Embed) -> list[list[int]]:
    return [_tokens(model, source, f"input[{index}]") for index, source in enumerate(task.inputs)]


def _tokens(model: EmbeddingModel, source: str | list[int], param: str) -> list[int]:
    """Token ids are taken as they are. A text is framed as the model expects."""
    vocabulary, context = model.vocabulary, model.backend.capacity.context
    if isinstance(source, str):
        try:
            tokens = model.framed(vocabulary.tokenize(source))
        except RelayError:
            raise _too_long(param, "too many to count", context) from None
    else:
        try:
            check_tokens(tokens := source, vocabulary, param)
        except RelayError as error:
            raise RelayError(400, error.message + _FOREIGN_IDS, param=param) from None
    if not tokens:
        raise RelayError(400, f"{param}: has no tokens.", param=param)
    if len(tokens) > context:
        raise _too_long(param, str(len(tokens)), context)
    return tokens


def _too_long(param: str, length: str, context: int) -> RelayError:
    message = (
        f"This model's maximum context length is {context} tokens, but {param} has {length}. "
        "Split or shorten it."
    )
    return RelayError(400, message, param=param, code="context_length_exceeded")
