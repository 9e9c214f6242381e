from fastapi import APIRouter, Request, Response

from api.body import documents, read_body
from api.embeddings.request import EmbeddingRequest
from api.embeddings.translate import order_embeddings
from api.jobs import origin_of, relay_of
from api.reply import Reply

router = APIRouter(tags=["Embeddings"])


@router.post("/v1/embeddings", openapi_extra=documents(EmbeddingRequest))
async def create_embeddings(request: Request) -> Response:
    """A unit vector for each text or list of token ids."""
    body = await read_body(request, EmbeddingRequest)
    return Reply(relay_of(request), await order_embeddings(body, origin_of(request)), stream=False)
