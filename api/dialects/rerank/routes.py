from fastapi import APIRouter, Request, Response

from api.dialects.common.dialect import BatchEndpoint, Dialect
from api.dialects.common.request.origin import origin_of
from api.dialects.rerank.request import RerankRequest
from api.dialects.rerank.translate import translate
from api.http.body import read_body
from api.http.openapi import json_body

router = APIRouter(tags=["Rerank"])
DIALECT = Dialect(
    router,
    batch=BatchEndpoint(
        "/v1/rerank", RerankRequest, lambda body, origin, relay: translate(body, origin), "rerank"
    ),
)


@router.post("/v1/rerank", openapi_extra=json_body(RerankRequest))
@router.post("/v2/rerank", include_in_schema=False)
async def rerank(request: Request) -> Response:
    """The documents in the order of their relevance to the query. Also at /rerank and /v2/rerank."""
    body = await read_body(request, RerankRequest)
    return DIALECT.reply(request, await translate(body, origin_of(request)), stream=False)
