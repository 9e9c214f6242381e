"""From a GGUF file to a model that can be served."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager

from shared.errors import StartupError
from shared.settings import WorkerSettings
from worker.formats.chat import ChatFormat
from worker.formats.detect.known import named_family
from worker.formats.vocabulary import Vocabulary
from worker.llama.devices import survey
from worker.llama.embedder import Embedder
from worker.llama.model import Model
from worker.llama.reranker import check_classifier, load_pair_format
from worker.llama.spinning import dismiss_team
from worker.llama.vocabulary import load_frame, load_vocabulary
from worker.loading.allocate import Allocation, allocate
from worker.loading.draft_model import check_vocabulary, load_draft, set_draft_aside
from worker.loading.prompt_cache import folder_of, open_store
from worker.loading.sampling_defaults import defaults_of
from worker.loading.step_costs import step_costs
from worker.models import ModelFile
from worker.models.projector import facts_with_projector
from worker.plan.facts import Facts
from worker.plan.placement import Placement
from worker.serving.embedding import EmbeddingModel
from worker.serving.generation import GenerationModel
from worker.serving.model import ServedModel
from worker.serving.rerank import RerankModel
from worker.serving.sampling import OPENAI_DEFAULTS

logger = logging.getLogger(__name__)

_UNSERVED = {
    "t5": "an encoder-decoder model",
    **dict.fromkeys(("dream", "llada", "llada-moe", "rnd1"), "a diffusion model"),
    **dict.fromkeys(("eagle3", "dflash", "dspark"), "a draft head for another model"),
}


@contextmanager
def load(file: ModelFile, settings: WorkerSettings) -> Iterator[ServedModel]:
    with _load(file, settings) as served:
        dismiss_team()  # Beside the warm-up's threads, the engine's would sleep at every barrier.
        yield served


@contextmanager
def _load(file: ModelFile, settings: WorkerSettings) -> Iterator[ServedModel]:
    name, facts = settings.name or file.name, facts_with_projector(file, settings)
    check_kind(facts, name)
    template = _own_template(settings)
    if settings.family:
        named_family(settings.family)  # A wrong name is told before the weights load, which may take minutes.
    draft, machine = set_draft_aside(facts, survey(settings), settings)
    if draft:
        check_vocabulary(draft.file, file)
    with ExitStack() as stack:
        draft_model = stack.enter_context(load_draft(draft, facts, settings)) if draft else None
        allocation = stack.enter_context(allocate(file, facts, machine, settings))
        model, backend = allocation.model, allocation.backend
        vocabulary = load_vocabulary(model.pointer)
        devices = _devices(allocation.plan.placement)
        if isinstance(backend, Embedder) and facts.pooling == "rank":
            pairs = load_pair_format(model, vocabulary)
            _announce(name, allocation, pooling=facts.pooling)
            yield RerankModel(name, file.digest, backend, vocabulary, pairs, devices=devices)
        elif isinstance(backend, Embedder):
            head, tail = load_frame(model.pointer)
            _announce(name, allocation, pooling=facts.pooling, dimensions=backend.width)
            yield EmbeddingModel(name, file.digest, backend, vocabulary, head, tail, devices=devices)
        else:
            chat = _chat_format(model, vocabulary, template, settings.family)
            template = template or model.chat_template()
            has_own_defaults = settings.sampling_defaults == "model"
            defaults = defaults_of(file, model.metadata) if has_own_defaults else OPENAI_DEFAULTS
            identity = f"{file.digest} {backend.state_format}"
            store = open_store(identity, settings, allocation.plan.spare_host_bytes)
            folder = folder_of(settings)
            cache = {"cache_ram_mb": store.ram.limit_bytes // 10**6, "cache_dir": folder and str(folder)}
            details = {"family": chat.family.name, "kv_tokens": backend.capacity.kv_tokens, **cache}
            costs = step_costs(backend, file.digest, facts, allocation.plan.placement)
            details["step_ms"] = costs.summary
            if draft and draft_model:
                details |= {"draft_model": draft.file.name, "draft_step_ms": draft_model.costs.summary}
            details |= {"sees": True} if allocation.sight else {}
            _announce(name, allocation, **details, **defaults.model_dump())
            yield GenerationModel(
                name,
                file.digest,
                backend,
                vocabulary,
                chat,
                store,
                template,
                defaults,
                devices,
                costs,
                draft_model,
                allocation.sight,
            )


@contextmanager
def load_format(file: ModelFile, settings: WorkerSettings) -> Iterator[ChatFormat]:
    """The format that `load` would give a chat model, without its weights."""
    with closing(Model(file.path, vocab_only=True)) as model:
        yield _chat_format(model, load_vocabulary(model.pointer), _own_template(settings), settings.family)


def _chat_format(
    model: Model, vocabulary: Vocabulary, own_template: str | None, family: str | None
) -> ChatFormat:
    if own_template:
        return ChatFormat(vocabulary, own_template, family)
    return ChatFormat(vocabulary, model.chat_template(), family, model.chat_template("tool_use"))


def check_kind(facts: Facts, name: str) -> None:
    if kind := _UNSERVED.get(facts.architecture):
        raise StartupError(f"{name} is {kind}. Only chat models, embedding models and rerankers are served.")
    if facts.pooling == "rank":
        check_classifier(facts, name)
    if not facts.pooling and (not facts.is_causal or facts.architecture == "t5encoder"):
        raise StartupError(
            f"{name} is an encoder whose file names no pooling, so it makes neither text nor embeddings. "
            "It may be a base model without sentence-transformers' settings."
        )


def _devices(placement: Placement) -> dict[str, int]:
    on_host = {"CPU": placement.spill.layers} if placement.spill.layers else {}
    return on_host | {share.device.name: len(share.layers) for share in placement.shares}


def _announce(name: str, allocation: Allocation, **details: object) -> None:
    backend, placement = allocation.backend, allocation.plan.placement
    sizes = {"context": backend.capacity.context, "slots": backend.capacity.slots, "threads": backend.threads}
    places: dict[str, object] = {"gpu": bool(placement.shares)}
    if placement.shares:
        places["layers"] = ",".join(f"{share.device.name}:{len(share.layers)}" for share in placement.shares)
        places |= {"cpu_layers": placement.spill.layers, "cpu_expert_layers": placement.spill.expert_layers}
    logger.info("loaded", extra={"fields": {"model": name, **details, **sizes, **places}})


def _own_template(settings: WorkerSettings) -> str | None:
    if settings.chat_template is None:
        return None
    try:
        return settings.chat_template.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise StartupError(
            f"cannot read --chat-template {settings.chat_template} as UTF-8: {error}"
        ) from None
