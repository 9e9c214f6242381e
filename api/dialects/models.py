"""The models that workers have registered or an operator has declared."""

from dataclasses import replace
from datetime import UTC, datetime
from typing import Literal

from fastapi import APIRouter, Request
from pydantic import BaseModel

from api.dialects.messages.errors import speaks_anthropic
from api.http.context import relay_of, visible_models
from api.http.json import Json
from api.relay.errors import unknown_model
from shared.redis.fleet import ModelStatus

router = APIRouter(tags=["Models"])


class Model(BaseModel):
    id: str
    object: Literal["model"] = "model"
    created: int
    owned_by: str = "llamarelay"
    context_length: int | None
    input_modalities: list[Literal["text", "image"]]


class ModelList(BaseModel):
    object: Literal["list"] = "list"
    data: list[Model]


def _supports(*names: str, supported: bool = True) -> Json:
    return {name: {"supported": supported} for name in names}


_CAPABILITIES: Json = {
    **_supports("structured_outputs"),
    **_supports("async_tools", "batch", "citations", "code_execution", "context_management", supported=False),
    **_supports("pdf_input", supported=False),
    "server_tools": {"supported": False, **_supports("code_execution", "web_search", supported=False)},
    "effort": {"supported": True, **_supports("low", "medium", "high", "xhigh", "max")},
    "thinking": {"supported": True, "types": _supports("adaptive", "between_tools", "disabled", "enabled")},
}
"""What the Messages route accepts. A model that does not reason answers without thinking."""


class AnthropicModel(BaseModel):
    id: str
    type: Literal["model"] = "model"
    display_name: str
    created_at: datetime
    max_input_tokens: int | None
    max_tokens: int | None
    capabilities: Json
    lifecycle: Literal["active"] = "active"
    line: None = None
    deprecated_at: None = None
    retires_at: None = None


class AnthropicModelList(BaseModel):
    data: list[AnthropicModel]
    has_more: bool = False
    first_id: str | None
    last_id: str | None


@router.get("/v1/models")
async def list_models(request: Request) -> ModelList | AnthropicModelList:
    """In Anthropic's shape if the request has an `anthropic-version` header."""
    named = {model.name: model for model in await visible_models(request)}
    aliases = relay_of(request).catalog.plain_aliases().items()
    fleet = [
        *named.values(),
        *(replace(named[model], name=alias) for alias, model in aliases if model in named),
    ]
    if speaks_anthropic(request.scope):
        first, last = (fleet[0].name, fleet[-1].name) if fleet else (None, None)
        return AnthropicModelList(data=list(map(_for_anthropic, fleet)), first_id=first, last_id=last)
    return ModelList(data=list(map(_for_openai, fleet)))


@router.get("/v1/models/{model:path}")
async def retrieve_model(request: Request, model: str) -> Model | AnthropicModel:
    known = {entry.id: entry for entry in (await list_models(request)).data}
    model = model if model in known else relay_of(request).catalog.resolve(model)
    if model not in known:
        raise unknown_model(model, list(known))
    return known[model]


def _for_openai(model: ModelStatus) -> Model:
    return Model(
        id=model.name,
        created=model.created,
        context_length=model.context,
        input_modalities=["text", "image"] if model.sees else ["text"],
    )


def _for_anthropic(model: ModelStatus) -> AnthropicModel:
    created = datetime.fromtimestamp(model.created, UTC)
    return AnthropicModel(
        id=model.name,
        display_name=model.name,
        created_at=created,
        max_input_tokens=model.context,
        max_tokens=model.context,
        capabilities=_CAPABILITIES | _supports("image_input", supported=model.sees),
    )
