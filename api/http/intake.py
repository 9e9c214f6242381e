"""Lets a request's body in: at a least speed, and only while its key has memory to spare."""

import asyncio
import contextlib
import time

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from api.http.body import MAX_BODY_BYTES
from api.http.context import context_of
from api.http.resources import SMALL_BYTES, Account, Resources, parsed_size
from shared.errors import RelayError

MIN_BYTES_PER_S = 16 * 1024
MAX_LAG_S = 30.0
MAX_LAG_WHEN_AWAITED_S = 2.0
_POLL_S = 0.25


class IntakeMiddleware:
    """Opens the request's account. The routes at `streaming_paths` keep no body in memory."""

    def __init__(self, app: ASGIApp, resources: Resources, streaming_paths: set[str]) -> None:
        self._app = app
        self._resources = resources
        self._streaming_paths = streaming_paths

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        account = Account(self._resources, context_of(scope).tenant, receive)
        body = _Body(scope, receive, account, is_kept=scope["path"] not in self._streaming_paths)
        with account.opened():
            return await self._app(scope, body.receive, send)


class _Body:
    def __init__(self, scope: Scope, receive: Receive, account: Account, *, is_kept: bool) -> None:
        self._scope = scope
        self._receive = receive
        self._account = account
        self._is_kept = is_kept
        self._has_room = False
        self._is_whole = False
        self._bytes = 0
        self._parsed_bytes = 0
        self._lag_s = 0.0
        """How far the body is behind the least speed. Being ahead earns nothing."""

    async def receive(self) -> Message:
        if self._is_whole:
            return await self._receive()
        account, resources = self._account, self._account.resources
        if self._is_kept and self._bytes > SMALL_BYTES and not self._has_room:
            # All at once, since bodies that each had a part of their room could wait for each other.
            declared = int(Headers(scope=self._scope).get("content-length", MAX_BODY_BYTES))
            await account.reserve(resources.arriving, declared)
            self._has_room = True
        message = await self._next_message()
        data = message.get("body", b"")
        self._lag_s = max(self._lag_s - len(data) / MIN_BYTES_PER_S, 0)
        self._is_whole = not message.get("more_body")
        if self._is_kept and message["type"] == "http.request":
            self._parsed_bytes += parsed_size(data, self._bytes)
            self._bytes += len(data)
            if self._is_whole and self._parsed_bytes > SMALL_BYTES:
                await account.while_wanted(account.reserve(resources.parsed, self._parsed_bytes))
                account.release(resources.arriving)
        return message

    async def _next_message(self) -> Message:
        arriving = self._account.resources.arriving
        while self._lag_s < MAX_LAG_S:
            is_in_the_way = self._has_room and arriving.is_awaited(self._account.tenant)
            if is_in_the_way and self._lag_s > MAX_LAG_WHEN_AWAITED_S:
                break
            began = time.monotonic()
            try:
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(_POLL_S):
                        return await self._receive()
            finally:
                self._lag_s += min(time.monotonic() - began, _POLL_S)  # A busy pod is not the client's fault.
        message = f"The body stalled, or came slower than {MIN_BYTES_PER_S // 1024} kB a second."
        raise RelayError(408, message, code="request_timeout")
