"""Every failure, in OpenAI's error shape unless a dialect has its own."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel
from redis.exceptions import RedisError
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import Scope

from api.http.context import context_of
from api.relay.errors import redis_unavailable
from shared.errors import RelayError, drop_frames

logger = logging.getLogger(__name__)

ERROR_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}


@dataclass(frozen=True)
class ErrorShape:
    applies_to: Callable[[Scope], bool]
    """Asked of the request, not of its route: a wrong key or an unknown path fails before routing."""
    body: Callable[[RelayError, str], dict[str, Any]]
    """Takes the error and the request's id."""


class ErrorDetail(BaseModel):
    message: str
    type: str
    param: str | None
    code: str | None


class ErrorBody(BaseModel):
    error: ErrorDetail


def error_body(error: RelayError) -> dict[str, Any]:
    kind = ERROR_TYPES.get(error.status, "invalid_request_error" if error.status < 500 else "server_error")
    return {"error": {"message": error.message, "type": kind, "param": error.param, "code": error.code}}


def error_response(scope: Scope, cause: Exception) -> JSONResponse:
    context, error = context_of(scope), as_relay_error(cause)
    context.error = error
    headers = dict(cause.headers or {}) if isinstance(cause, HTTPException) else {}
    if error.status in (429, 503):
        headers["retry-after"] = str(error.retry_after_s or 1)
    if error.status == 401:
        headers["www-authenticate"] = "Bearer"
    shapes: list[ErrorShape] = scope["app"].state.error_shapes
    for shape in shapes:
        if shape.applies_to(scope):
            return JSONResponse(shape.body(error, context.request_id), error.status, headers)
    return JSONResponse(error_body(error), error.status, headers)


def as_relay_error(cause: Exception) -> RelayError:
    """For whoever handles the cause in the end, as it loses its traceback."""
    error = _translated(cause)
    drop_frames(cause)
    return error


def _translated(cause: Exception) -> RelayError:
    match cause:
        case RelayError():
            return cause
        case RedisError():
            return redis_unavailable(cause)
        case RequestValidationError():
            return invalid_request(cause.errors(), skip=1)
        case HTTPException(status_code=404):
            message = (
                "No such route. The base URL should end in /v1 for OpenAI's clients, but not Anthropic's."
            )
            return RelayError(404, message, code="unknown_url")
        case HTTPException():
            return RelayError(cause.status_code, f"{cause.detail}.")
    logger.error("a request failed unexpectedly", exc_info=cause)
    return RelayError(500, f"The server failed with {type(cause).__name__}.", code="internal_error")


def invalid_request(errors: Sequence[Any], skip: int = 0) -> RelayError:
    """Report the first of pydantic's errors. `skip` drops leading parts of its location, such as "body"."""
    error = errors[0]
    parts = [f"[{part}]" if isinstance(part, int) else f".{part}" for part in error["loc"][skip:]]
    param = "".join(parts).removeprefix(".").replace(".[key]", "")[:200] or None
    reason = error["msg"].removeprefix("Value error, ")[:500].rstrip(".")
    return RelayError(400, f"{param or 'The request body'}: {reason}.", param=param)


def refuse(param: str, reason: str, code: str | None = None) -> RelayError:
    return RelayError(400, f"{param}: {reason}.", param=param, code=code)
