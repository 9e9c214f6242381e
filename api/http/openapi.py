"""The OpenAPI document. Routes read their own bodies, so FastAPI cannot describe those by itself."""

from importlib.metadata import version

from fastapi import APIRouter, FastAPI
from pydantic import BaseModel

from api.http.errors import ErrorBody
from api.http.json import Json


def json_body(model: type[BaseModel]) -> Json:
    """A route's `openapi_extra`. Nested schemas are named after the request, as in ChatRequest.Part."""
    schema = model.model_json_schema(ref_template=f"#/components/schemas/{model.__name__}.{{model}}")
    return request_body("application/json", schema)


def request_body(media_type: str, schema: Json) -> Json:
    return {"requestBody": {"required": True, "content": {media_type: {"schema": schema}}}}


def openapi_document(routers: list[APIRouter]) -> Json:
    errors = {"model": ErrorBody}
    app = FastAPI(title="llamarelay", version=version("llamarelay"), responses={"4XX": errors, "5XX": errors})
    for router in routers:
        app.include_router(router)
    return _hoist_definitions(app.openapi())


def _hoist_definitions(spec: Json) -> Json:
    """Move the nested schemas to where `json_body` has pointed their references."""
    components = spec["components"]["schemas"]
    for path in spec["paths"].values():
        for operation in path.values():
            match operation:
                case {"requestBody": {"content": {"application/json": {"schema": schema}}}}:
                    for name, definition in schema.pop("$defs", {}).items():
                        components[f"{schema['title']}.{name}"] = definition
    return spec
