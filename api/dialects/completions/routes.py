from fastapi import APIRouter, Request, Response

from api.dialects.common.dialect import BatchEndpoint, Dialect
from api.dialects.common.request.origin import origin_of
from api.dialects.completions.request import CompletionRequest
from api.dialects.completions.translate import translate
from api.http.body import read_body
from api.http.openapi import json_body

router = APIRouter(tags=["Completions"])
DIALECT = Dialect(
    router,
    batch=BatchEndpoint(
        "/v1/completions", CompletionRequest, lambda body, origin, relay: translate(body, origin)
    ),
)


@router.post("/v1/completions", openapi_extra=json_body(CompletionRequest))
async def create_completion(request: Request) -> Response:
    """Go on from raw prompts, with no chat template, or score them."""
    body = await read_body(request, CompletionRequest)
    return DIALECT.reply(request, await translate(body, origin_of(request)), stream=body.stream)
