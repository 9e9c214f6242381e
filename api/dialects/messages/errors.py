"""Anthropic's error shape, and the requests that get it."""

from typing import Any

from starlette.datastructures import Headers
from starlette.types import Scope

from api.http.errors import ERROR_TYPES, ErrorShape
from shared.errors import RelayError

_ANTHROPIC_TYPES = ERROR_TYPES | {
    404: "not_found_error",
    413: "request_too_large",
    503: "overloaded_error",
    504: "timeout_error",
}


def anthropic_error_body(error: RelayError) -> dict[str, Any]:
    kind = _ANTHROPIC_TYPES.get(error.status, "invalid_request_error" if error.status < 500 else "api_error")
    # This shape has no code, so agents recognise a context overflow by Anthropic's own words.
    lead = "prompt is too long: " if error.code == "context_length_exceeded" else ""
    return {"type": "error", "error": {"type": kind, "message": lead + error.message}}


def speaks_anthropic(scope: Scope) -> bool:
    return scope["path"].startswith("/v1/messages") or "anthropic-version" in Headers(scope=scope)


def _response_body(error: RelayError, request_id: str) -> dict[str, Any]:
    return anthropic_error_body(error) | {"request_id": request_id}


ANTHROPIC_ERRORS = ErrorShape(speaks_anthropic, _response_body)
