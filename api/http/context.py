"""What a pod knows about one HTTP request, from its headers to its log line."""

import logging
import re
import secrets
import time
from dataclasses import dataclass, field

from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from api.relay.client import Relay
from api.relay.event_stream import EventStream
from api.relay.keyring import Caller
from shared.errors import RelayError
from shared.redis.fleet import ModelStatus, read_fleet

logger = logging.getLogger(__name__)

_USABLE_ID = re.compile(r"[\w.:/=+@-]{1,128}", re.ASCII)
_ROUTE_WORD = re.compile(r"(v\d|[a-z_]{1,20}(\.[a-z]{1,4})?)?")
_LOGGED_SEGMENTS = 6
_CLIENT_LEFT = 499


@dataclass
class RequestContext:
    request_id: str
    caller: Caller = field(default_factory=lambda: Caller("anonymous"))
    trace: str | None = None
    """A W3C traceparent, if the pod is tracing."""
    status: int = _CLIENT_LEFT
    error: RelayError | None = None
    """Also set for an error inside a stream, whose status was 200."""
    stream: EventStream | None = None
    began: float = field(default_factory=time.monotonic)

    @property
    def tenant(self) -> str:
        return self.caller.tenant

    @property
    def has_replied(self) -> bool:
        return self.status != _CLIENT_LEFT

    @property
    def error_code(self) -> str | None:
        return (self.error.code or str(self.error.status)) if self.error else None


def context_of(scope: Scope) -> RequestContext:
    context: RequestContext = scope["llamarelay.context"]
    return context


def relay_of(request: Request) -> Relay:
    relay: Relay = request.app.state.relay
    return relay


def may_manage_models(request: Request) -> bool:
    return not relay_of(request).settings.asks_for_key or context_of(request.scope).caller.is_admin


async def visible_models(request: Request) -> list[ModelStatus]:
    """The models that the caller may use. Also brings the pod's catalog up to date."""
    relay, caller = relay_of(request), context_of(request.scope).caller
    await relay.catalog.refresh(relay.scripts)
    return [model for model in await read_fleet(relay.scripts) if caller.may_use(model.name)]


def route_of(scope: Scope) -> str:
    """The route's pattern, not the path, which is the client's text."""
    return getattr(scope.get("route"), "path", "-")


class ContextMiddleware:
    """Plain ASGI middleware: Starlette's other kind hides disconnects and triples the cost of a chunk."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        offered = Headers(scope=scope).get("x-request-id", "")
        context = RequestContext(offered if _USABLE_ID.fullmatch(offered) else "req_" + secrets.token_hex(12))
        scope["llamarelay.context"] = context
        path = scope["path"]  # As the client sent it, before it is mended.

        async def send_with_id(message: Message) -> None:
            if message["type"] == "http.response.start":
                context.status = message["status"]
                message["headers"] = [*message["headers"], (b"x-request-id", context.request_id.encode())]
            await send(message)

        try:
            return await self._app(scope, receive, send_with_id)
        finally:
            _log(scope, path, context)


def _outline(path: str) -> str:
    """A path that reached no route, without the parts that could be an id, a key or other private text."""
    segments = path.split("/", _LOGGED_SEGMENTS)
    return "/".join(segment if _ROUTE_WORD.fullmatch(segment) else "*" for segment in segments)


def _log(scope: Scope, path: str, context: RequestContext) -> None:
    route = route_of(scope) if "route" in scope else _outline(path)
    fields: dict[str, object] = {"request_id": context.request_id, "status": context.status}
    if context.caller.name:
        fields["key"] = context.caller.name
    if context.trace:
        fields["trace_id"] = context.trace.split("-")[1]
    if context.error:
        fields["error"] = context.error_code
    if stream := context.stream:
        fields |= {
            "model": stream.model,
            "worker": stream.worker,
            "tokens": stream.tokens,
            "finished": stream.finished,
        }
    fields["ms"] = round((time.monotonic() - context.began) * 1000)
    is_routine = route == "/ready" or (scope["method"] in ("GET", "HEAD") and context.status < 400)
    logger.log(
        logging.DEBUG if is_routine else logging.INFO,
        "%s %s",
        scope["method"],
        route,
        extra={"fields": fields},
    )
