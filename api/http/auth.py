"""Who may call: API keys, and the browser origins that were named."""

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from api.http.context import context_of
from api.http.errors import error_response
from api.relay.keyring import Caller, Keyring
from shared.errors import RelayError
from shared.settings import ApiSettings


class AuthMiddleware:
    """Refuses a request before its body is read, and renders any unhandled error in the client's shape."""

    def __init__(self, app: ASGIApp, settings: ApiSettings, open_paths: set[str]) -> None:
        self._open_paths = open_paths
        self._app = app
        self._origins = settings.cors_origin

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        try:
            headers = Headers(scope=scope)
            if scope["path"] not in self._open_paths:
                context_of(scope).caller = await _authenticate(headers, scope["app"].state.relay.keyring)
            if scope["method"] == "POST":
                self._check_origin(headers)
            return await self._app(scope, receive, send)
        except Exception as error:
            if context_of(scope).has_replied:
                raise
            return await error_response(scope, error)(scope, receive, send)

    def _check_origin(self, headers: Headers) -> None:
        """Any web page can post a form to localhost unasked. Browsers send a preflight only for JSON."""
        origin = headers.get("origin")
        is_json = headers.get("content-type", "").partition(";")[0].strip().lower() == "application/json"
        if origin is None or is_json or origin in self._origins or "*" in self._origins:
            return
        # A proxy may rewrite Host, but no page can set Sec-Fetch-Site, which browsers send over HTTPS.
        is_own_host = origin.partition("://")[2] == headers.get("host")
        if is_own_host or headers.get("sec-fetch-site") == "same-origin":
            return
        message = "A browser must send `Content-Type: application/json`, or be named with --cors-origin."
        raise RelayError(403, message, code="origin_not_allowed")


async def _authenticate(headers: Headers, keyring: Keyring) -> Caller:
    scheme, _, bearer = headers.get("authorization", "").partition(" ")
    offered = [bearer.strip() if scheme.lower() == "bearer" else "", headers.get("x-api-key", "")]
    if caller := await keyring.find([key.encode("latin-1") for key in offered if key]):
        return caller
    if not keyring.asks_for_key:  # SDKs send some key whether or not the server wants one.
        return keyring.anonymous
    problem = "The API key is wrong" if any(offered) else "An API key is required"
    message = f"{problem}. Send it as `Authorization: Bearer KEY` or as `x-api-key: KEY`."
    raise RelayError(401, message, code="invalid_api_key")
