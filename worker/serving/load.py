"""From a GGUF file to a model that can be served."""

import logging
from collections.abc import Iterator
from contextlib import closing, contextmanager

from shared.errors import StartupError
from shared.settings import WorkerSettings
from worker.formats.chat import ChatFormat
from worker.llama.context import Context
from worker.llama.embedder import Embedder
from worker.llama.model import Model
from worker.llama.resources import usable_memory
from worker.llama.vocabulary import load_frame, load_vocabulary
from worker.models import ModelFile
from worker.serving.embedding import EmbeddingModel
from worker.serving.generation import GenerationModel
from worker.serving.model import ServedModel
from worker.serving.prompt_cache import folder_of, open_store
from worker.serving.sampling import OPENAI_DEFAULTS, defaults_of

logger = logging.getLogger(__name__)


@contextmanager
def load(file: ModelFile, settings: WorkerSettings) -> Iterator[ServedModel]:
    name, template = settings.name or file.name, _own_template(settings)
    with closing(Model(file.path, settings.gpu_layers)) as model:
        _check_kind(model, name)
        vocabulary = load_vocabulary(model.pointer)
        if model.pooling:
            head, tail = load_frame(model.pointer)
            with closing(Embedder(model, settings)) as embedder:
                _announce(name, model, embedder, pooling=model.pooling, dimensions=embedder.width)
                yield EmbeddingModel(name, file.digest, embedder, vocabulary, head, tail)
        else:
            template = template or model.chat_template
            chat = ChatFormat(vocabulary, template, settings.family)
            has_own_defaults = settings.sampling_defaults == "model"
            defaults = defaults_of(file, model._metadata) if has_own_defaults else OPENAI_DEFAULTS
            with closing(Context(model, settings)) as context:
                store = open_store(
                    f"{file.digest} {context.state_format}", settings, _spare_bytes(model, context)
                )
                folder = folder_of(settings)
                cache = {"cache_ram_mb": store.ram.limit_bytes // 10**6, "cache_dir": folder and str(folder)}
                _announce(
                    name,
                    model,
                    context,
                    family=chat.family.name,
                    kv_tokens=context.capacity.kv_tokens,
                    **cache,
                    **defaults.model_dump(),
                )
                yield GenerationModel(name, file.digest, context, vocabulary, chat, store, template, defaults)


def _spare_bytes(model: Model, context: Context) -> int:
    """Host memory beside the weights and the pool, which a container's limit does not show as taken."""
    taken = 0 if model.on_gpu else model.weight_bytes + context.capacity.kv_tokens * model.kv_bytes_per_token
    return usable_memory() - taken


def _check_kind(model: Model, name: str) -> None:
    if model.pooling == "rank":
        raise StartupError(f"{name} is a reranker. Only chat and embedding models are served.")
    if not model.is_causal and not model.pooling:
        raise StartupError(
            f"{name} is an encoder whose file names no pooling, so it makes neither text nor embeddings. "
            "It may be a reranker, or a base model without sentence-transformers' settings."
        )


def _announce(name: str, model: Model, backend: Context | Embedder, **details: object) -> None:
    sizes = {"context": backend.capacity.context, "slots": backend.capacity.slots, "threads": backend.threads}
    logger.info("loaded", extra={"fields": {"model": name, **details, **sizes, "gpu": model.on_gpu}})


def _own_template(settings: WorkerSettings) -> str | None:
    if settings.chat_template is None:
        return None
    try:
        return settings.chat_template.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise StartupError(
            f"cannot read --chat-template {settings.chat_template} as UTF-8: {error}"
        ) from None
