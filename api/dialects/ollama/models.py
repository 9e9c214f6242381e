"""The routes by which Ollama's clients learn about the models."""

import hashlib
import time

from fastapi import APIRouter, Request

from api.dialects.ollama.render import timestamp
from api.dialects.ollama.request import ModelRequest
from api.http.body import read_body
from api.http.context import relay_of, visible_models
from api.http.json import Json
from api.http.openapi import json_body
from api.relay.errors import unknown_model
from shared.protocol.names import LATEST
from shared.protocol.offer import Card, Offer
from shared.redis.catalog import Listing
from shared.redis.fleet import ModelStatus

router = APIRouter()

# Clients switch features on by this number, so it is that of the Ollama whose API this follows.
_OLLAMA_VERSION = "0.24.0"
_FOR_EVER_S = 200 * 365 * 86_400
_OPTION_NAMES = {"max_tokens": "num_predict", "repetition_penalty": "repeat_penalty"}


@router.get("/api/version")
async def ollama_version() -> Json:
    """The version of Ollama whose API this follows."""
    return {"version": _OLLAMA_VERSION}


@router.get("/api/tags")
async def ollama_tags(request: Request) -> Json:
    """All models, loaded or not, and their aliases that have no wildcard."""
    models = await _models(request)
    names = {name: name for name in models} | relay_of(request).catalog.plain_aliases()
    return {"models": [_tag(name, *models[model]) for name, model in names.items() if model in models]}


@router.get("/api/ps")
async def ollama_ps(request: Request) -> Json:
    """The models that are loaded."""
    models = (await _models(request)).values()
    return {"models": [_process(status, listing) for status, listing in models if _is_loaded(status)]}


@router.post("/api/show", openapi_extra=json_body(ModelRequest))
async def ollama_show(request: Request) -> Json:
    """Describe a model without loading it."""
    body, models = await read_body(request, ModelRequest), await _models(request)
    catalog = relay_of(request).catalog
    name = catalog.resolve(body.model)
    if name not in models:
        raise unknown_model(body.model, list(models))
    status, listing = models[name]
    offer = catalog.offer_of(name) or Offer(name=name)
    defaults = offer.defaults.model_dump(exclude_none=True, exclude={"reasoning_effort"})
    options = {_OPTION_NAMES.get(key, key): value for key, value in defaults.items()}
    options |= {"num_ctx": status.context} if status.context else {}
    return {
        "modelfile": "",
        "template": "",
        "system": offer.system,
        "parameters": "\n".join(f"{key:<30} {value}" for key, value in options.items()),
        "details": _details(listing.card),
        "model_info": _model_info(status, listing.card),
        "capabilities": _capabilities(listing),
        "modified_at": _modified(status, listing.card),
    }


async def _models(request: Request) -> dict[str, tuple[ModelStatus, Listing]]:
    fleet, listings = await visible_models(request), relay_of(request).catalog.listings
    return {model.name: (model, listings[model.name]) for model in fleet if model.name in listings}


def _is_loaded(status: ModelStatus) -> bool:
    return any(worker.busy or not worker.draining for worker in status.workers)


def _identity(name: str, status: ModelStatus, card: Card | None) -> Json:
    tagged = name if ":" in name else name + LATEST
    # Clients expect the length of a SHA-256, and some tell models apart by it.
    digest = hashlib.sha256((card.digest if card else status.name).encode()).hexdigest()
    return {"name": tagged, "model": tagged, "digest": digest, "details": _details(card)}


def _tag(name: str, status: ModelStatus, listing: Listing) -> Json:
    card = listing.card
    return _identity(name, status, card) | {
        "modified_at": _modified(status, card),
        "size": card.size_bytes if card else 0,
        "capabilities": _capabilities(listing),
    }


def _process(status: ModelStatus, listing: Listing) -> Json:
    card = listing.card
    size, vram, expires = card.size_bytes if card else 0, 0, None
    if residence := next((offer.residence for offer in listing.offers if offer.residence), None):
        size, vram, expires = (
            residence.ram_bytes + residence.vram_bytes,
            residence.vram_bytes,
            residence.expires,
        )
    never = time.time() + _FOR_EVER_S
    return _identity(status.name, status, card) | {
        "size": size,
        "size_vram": vram,
        "expires_at": timestamp(min(expires or never, never)),
        "context_length": status.context,
    }


def _modified(status: ModelStatus, card: Card | None) -> str:
    return timestamp(card.modified if card else status.created)


def _details(card: Card | None) -> Json:
    return {
        "parent_model": "",
        "format": "gguf",
        "family": card.architecture if card else "",
        "families": [card.architecture] if card else [],
        "parameter_size": _short_count(card.parameters) if card else "",
        "quantization_level": card.quant if card else "",
    }


def _short_count(count: int) -> str:
    if count >= 10**9:
        return f"{count / 10**9:.1f}B"
    return f"{count / 10**6:.2f}M" if count >= 10**6 else f"{count / 10**3:.0f}K"


def _model_info(status: ModelStatus, card: Card | None) -> Json:
    """Clients size their prompts by context_length, so it is what the server takes, where that is known."""
    architecture = card.architecture if card else "unknown"
    info = {
        "general.architecture": architecture,
        "general.basename": status.name,
        "general.parameter_count": card and card.parameters,
        f"{architecture}.context_length": status.context or (card and card.trained_context),
        f"{architecture}.embedding_length": card and card.width,
    }
    return {key: value for key, value in info.items() if value}


def _capabilities(listing: Listing) -> list[str]:
    if listing.kind in ("embedding", "rerank"):
        return [listing.kind]
    thinking = ["thinking"] if listing.card and listing.card.thinks else []
    return ["completion", "tools", *thinking, *(["vision"] if listing.sees else [])]
