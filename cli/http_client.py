"""Calls to the server, with its errors as lines for a person."""

import contextlib
from collections.abc import Iterator
from typing import IO, Any

import httpx2

from cli.serve.registry import base_of
from shared.errors import StartupError
from shared.protocol.job import JsonObject
from shared.settings import ClientSettings

_TIMEOUT_S = 60


class Unavailable(StartupError):
    """The server cannot answer now, but a retry may succeed."""


class Missing(StartupError):
    pass


class Server:
    def __init__(self, settings: ClientSettings, base: str = "/v1") -> None:
        headers = [(b"authorization", f"Bearer {key}".encode()) for key in settings.api_key[:1]]
        root = base_of(settings.url)
        try:
            self._http = httpx2.Client(base_url=root + base, headers=headers, timeout=_TIMEOUT_S)
        except httpx2.InvalidURL as error:
            raise StartupError(f"--url: {error}") from None

    def close(self) -> None:
        self._http.close()

    def call(self, method: str, path: str, **options: Any) -> JsonObject:
        with self._reply(method, path, **options) as reply:
            reply.read()
            try:
                body: JsonObject = reply.json()
            except ValueError:
                raise StartupError(f"the server's reply to {method} {reply.url.path} is not JSON") from None
        return body

    def lines(self, path: str, body: JsonObject) -> Iterator[str]:
        """Of a streamed reply. httpx's own splitting also breaks at U+2028, which JSON may hold."""
        with self._reply("POST", path, json=body) as reply:
            rest = b""
            for data in reply.iter_bytes():
                *whole, rest = (rest + data).split(b"\n")
                yield from (line.decode().rstrip("\r") for line in whole)

    def download(self, file_id: str, into: IO[bytes], start: int) -> None:
        into.seek(start)
        into.truncate()
        with self._reply("GET", f"/files/{file_id}/content") as reply:
            into.writelines(reply.iter_bytes())

    @contextlib.contextmanager
    def _reply(self, method: str, path: str, **options: Any) -> Iterator[httpx2.Response]:
        try:
            with self._http.stream(method, path, **options) as reply:
                if not reply.is_success:
                    status = reply.status_code
                    kind = Unavailable if status >= 500 else Missing if status == 404 else StartupError
                    raise kind(f"the server answered {status}: {_message(reply)}")
                yield reply
        except httpx2.HTTPError as error:
            raise Unavailable(
                f"cannot reach the server at --url: {str(error) or type(error).__name__}"
            ) from None


def _message(reply: httpx2.Response) -> str:
    reply.read()
    try:
        return str(reply.json()["error"]["message"])
    except (ValueError, LookupError, TypeError):
        return reply.reason_phrase
