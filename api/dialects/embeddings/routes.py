from fastapi import APIRouter, Request, Response

from api.dialects.common.fields import origin_of, relay_of
from api.dialects.common.reply import Reply
from api.dialects.embeddings.request import EmbeddingRequest
from api.dialects.embeddings.translate import order_embeddings
from api.http.body import documents, read_body

router = APIRouter(tags=["Embeddings"])


@router.post("/v1/embeddings", openapi_extra=documents(EmbeddingRequest))
async def create_embeddings(request: Request) -> Response:
    """A unit vector for each text or list of token ids."""
    body = await read_body(request, EmbeddingRequest)
    return Reply(relay_of(request), await order_embeddings(body, origin_of(request)), stream=False)
