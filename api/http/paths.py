"""Reads a path as its sender meant it, however the base URL was written."""

from collections.abc import Iterable
from urllib.parse import unquote

from starlette.types import ASGIApp, Receive, Scope, Send


class PathMiddleware:
    """Mends a missing, doubled or needless /v1 and extra slashes, as many clients follow no redirect."""

    def __init__(self, app: ASGIApp, routes: Iterable[str]) -> None:
        self._app = app
        self._routes = set(routes)
        self._versioned = {route.split("/")[2] for route in self._routes if route.startswith("/v1/")}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http" and scope["path"] not in self._routes:
            # The raw path, as an escaped slash is part of a model's name.
            path = self._mended(scope["raw_path"].decode("latin-1"))
            scope["path"], scope["raw_path"] = unquote(path), path.encode("latin-1")
        await self._app(scope, receive, send)

    def _mended(self, path: str) -> str:
        parts = [part for part in path.split("/") if part]
        first = next((index for index, part in enumerate(parts) if part != "v1"), None)
        if first is None:
            return path
        return "/".join(["/v1" if parts[first] in self._versioned else "", *parts[first:]])
