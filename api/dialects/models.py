"""The models that workers have registered or an operator has declared."""

from dataclasses import replace
from datetime import UTC, datetime
from typing import Literal

from fastapi import APIRouter, Request
from pydantic import BaseModel

from api.dialects.messages.errors import speaks_anthropic
from api.http.context import relay_of, visible_models
from api.relay.errors import unknown_model
from shared.redis.fleet import ModelStatus

router = APIRouter(tags=["Models"])


class Model(BaseModel):
    id: str
    object: Literal["model"] = "model"
    created: int
    owned_by: str = "llamarelay"
    context_length: int | None


class ModelList(BaseModel):
    object: Literal["list"] = "list"
    data: list[Model]


class AnthropicModel(BaseModel):
    id: str
    type: Literal["model"] = "model"
    display_name: str
    created_at: datetime
    max_input_tokens: int | None


class AnthropicModelList(BaseModel):
    data: list[AnthropicModel]
    has_more: bool = False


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
        return AnthropicModelList(data=list(map(_for_anthropic, fleet)))
    return ModelList(data=[Model(id=m.name, created=m.created, context_length=m.context) for m in fleet])


@router.get("/v1/models/{model:path}")
async def retrieve_model(request: Request, model: str) -> Model | AnthropicModel:
    known = {entry.id: entry for entry in (await list_models(request)).data}
    model = model if model in known else relay_of(request).catalog.resolve(model, embeds=None)
    if model not in known:
        raise unknown_model(model, list(known))
    return known[model]


def _for_anthropic(model: ModelStatus) -> AnthropicModel:
    created = datetime.fromtimestamp(model.created, UTC)
    return AnthropicModel(
        id=model.name, display_name=model.name, created_at=created, max_input_tokens=model.context
    )
