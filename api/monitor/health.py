from fastapi import APIRouter, Request

from api.http.context import relay_of
from shared.errors import RelayError

router = APIRouter(tags=["Health"])


@router.get("/health")
async def health() -> dict[str, str]:
    """The process is alive."""
    return {"status": "ok"}


@router.get("/ready")
async def ready(request: Request) -> dict[str, str]:
    """Redis answers and allows all that is needed, and the pod is not shutting down."""
    if request.app.state.shutdown.asked.is_set():
        raise RelayError(503, "This pod is shutting down.", code="shutting_down")
    await relay_of(request).check_redis()
    return {"status": "ready"}
