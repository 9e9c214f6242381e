from fastapi import APIRouter, Request, Response

from api.dialects.common.fields import origin_of, relay_of
from api.dialects.common.reply import Reply
from api.dialects.completions.request import CompletionRequest
from api.dialects.completions.translate import order_completion
from api.http.body import documents, read_body

router = APIRouter(tags=["Completions"])


@router.post("/v1/completions", openapi_extra=documents(CompletionRequest))
async def create_completion(request: Request) -> Response:
    """Go on from raw prompts, with no chat template, or score them."""
    body = await read_body(request, CompletionRequest)
    return Reply(relay_of(request), await order_completion(body, origin_of(request)), stream=body.stream)
