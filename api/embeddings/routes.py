import asyncio
from collections.abc import AsyncIterator, Iterable
from itertools import chain

from fastapi import APIRouter, Request, Response
from starlette.responses import StreamingResponse

from api.body import documents, read_body
from api.embeddings.request import EmbeddingRequest
from api.embeddings.translate import translate
from api.jobs import origin_of
from api.reply import run_whole

router = APIRouter(tags=["Embeddings"])


@router.post("/v1/embeddings", openapi_extra=documents(EmbeddingRequest))
async def create_embeddings(request: Request) -> Response:
    """A unit vector for each text or list of token ids."""
    job, dialect = translate(await read_body(request, EmbeddingRequest), origin_of(request))
    pieces = dialect.pieces(await run_whole(request, job))
    first, second = next(pieces), next(pieces, None)
    if second is None:
        return Response(first, media_type="application/json")
    return StreamingResponse(_taking_turns(chain([first, second], pieces)), media_type="application/json")


async def _taking_turns(pieces: Iterable[bytes]) -> AsyncIterator[bytes]:
    """Millions of floats written in one go would hold up the pod's other streams, even from a thread."""
    for piece in pieces:
        yield piece
        await asyncio.sleep(0)
