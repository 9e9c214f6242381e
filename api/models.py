"""The models that workers have registered or an operator has declared."""

from typing import Literal

from fastapi import APIRouter, Request
from pydantic import BaseModel

from api.jobs import relay_of
from api.relay import unknown_model
from shared.fleet import read_fleet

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


@router.get("/v1/models")
async def list_models(request: Request) -> ModelList:
    fleet = await read_fleet(relay_of(request).scripts)
    return ModelList(data=[Model(id=m.name, created=m.created, context_length=m.context) for m in fleet])


@router.get("/v1/models/{model:path}")
async def retrieve_model(request: Request, model: str) -> Model:
    known = {entry.id: entry for entry in (await list_models(request)).data}
    if model not in known:
        raise unknown_model(model, list(known))
    return known[model]
