"""Who may call: API keys, and the browser origins that were named."""

import hashlib
import hmac

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from api.http.context import context_of
from api.http.errors import error_response
from shared.errors import RelayError
from shared.settings import ApiSettings


class AuthMiddleware:
    """Refuses a request before its body is read, and renders any unhandled error in the client's shape."""

    def __init__(self, app: ASGIApp, settings: ApiSettings, open_paths: set[str]) -> None:
        self._open_paths = open_paths
        self._app = app
        self._origins = settings.cors_origin
        self._tenants = {_digest(key.encode()): _tenant(key) for key in settings.api_key}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        try:
            headers = Headers(scope=scope)
            if self._tenants and scope["path"] not in self._open_paths:
                context_of(scope).tenant = self._authenticate(headers)
            if scope["method"] == "POST":
                self._check_origin(headers)
            return await self._app(scope, receive, send)
        except Exception as error:
            if context_of(scope).has_replied:
                raise
            return await error_response(scope, error)(scope, receive, send)

    def _authenticate(self, headers: Headers) -> str:
        scheme, _, bearer = headers.get("authorization", "").partition(" ")
        keys = [bearer.strip() if scheme.lower() == "bearer" else "", headers.get("x-api-key", "")]
        # Digests have one length, and every key is compared, so the time taken tells nothing.
        offered = [_digest(key.encode("latin-1")) for key in keys]
        matches = [
            tenant
            for digest in offered
            for known, tenant in self._tenants.items()
            if hmac.compare_digest(digest, known)
        ]
        if matches:
            return matches[0]
        problem = "The API key is wrong" if any(keys) else "An API key is required"
        message = f"{problem}. Send it as `Authorization: Bearer KEY` or as `x-api-key: KEY`."
        raise RelayError(401, message, code="invalid_api_key")

    def _check_origin(self, headers: Headers) -> None:
        """Any web page can post a form to localhost unasked. Browsers send a preflight only for JSON."""
        origin = headers.get("origin")
        is_json = headers.get("content-type", "").partition(";")[0].strip().lower() == "application/json"
        if origin is not None and not is_json and origin not in self._origins and "*" not in self._origins:
            message = "A browser must send `Content-Type: application/json`, or be named with --cors-origin."
            raise RelayError(403, message, code="origin_not_allowed")


def _digest(key: bytes) -> bytes:
    return hashlib.sha256(key).digest()


def _tenant(key: str) -> str:
    """The tenant's name is stored in Redis, so a slow hash protects a weak key from guessing."""
    return hashlib.pbkdf2_hmac("sha256", key.encode(), b"llamarelay tenant", 20_000, 12).hex()
