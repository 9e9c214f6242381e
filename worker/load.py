"""From a GGUF file to a model that can be served."""

import logging
from collections.abc import Iterator
from contextlib import closing, contextmanager

from shared.errors import StartupError
from shared.settings import WorkerSettings
from worker.formats.chat import ChatFormat
from worker.llama.context import Context
from worker.llama.model import Model
from worker.llama.vocabulary import load_vocabulary
from worker.models import ModelFile
from worker.served import ServedModel

logger = logging.getLogger(__name__)


@contextmanager
def load(file: ModelFile, settings: WorkerSettings) -> Iterator[ServedModel]:
    template = _own_template(settings)
    with closing(Model(file.path, settings.gpu_layers)) as model:
        vocabulary = load_vocabulary(model.pointer)
        chat = ChatFormat(vocabulary, template or model.chat_template, settings.family)
        with closing(Context(model, settings)) as context:
            served = ServedModel(settings.name or file.name, file.digest, context, vocabulary, chat)
            fields = {
                "model": served.name,
                "family": chat.family.name,
                "context": context.capacity.context,
                "slots": context.capacity.slots,
                "kv_tokens": context.capacity.kv_tokens,
                "threads": context.threads,
                "gpu": model.on_gpu,
            }
            logger.info("loaded", extra={"fields": fields})
            yield served


def _own_template(settings: WorkerSettings) -> str | None:
    if settings.chat_template is None:
        return None
    try:
        return settings.chat_template.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise StartupError(
            f"cannot read --chat-template {settings.chat_template} as UTF-8: {error}"
        ) from None
