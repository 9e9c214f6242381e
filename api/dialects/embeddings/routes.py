from fastapi import APIRouter, Request, Response

from api.dialects.common.dialect import BatchEndpoint, Dialect
from api.dialects.common.request.origin import origin_of
from api.dialects.embeddings.request import EmbeddingRequest
from api.dialects.embeddings.translate import translate
from api.http.body import read_body
from api.http.openapi import json_body

router = APIRouter(tags=["Embeddings"])
DIALECT = Dialect(
    router,
    batch=BatchEndpoint(
        "/v1/embeddings", EmbeddingRequest, lambda body, origin, relay: translate(body, origin), "embedding"
    ),
)


@router.post("/v1/embeddings", openapi_extra=json_body(EmbeddingRequest))
async def create_embeddings(request: Request) -> Response:
    """A unit vector for each text or list of token ids."""
    body = await read_body(request, EmbeddingRequest)
    return DIALECT.reply(request, await translate(body, origin_of(request)), stream=False)
