"""Ends connections that hold a socket and send no request. `intake.py` does the same for bodies."""

import asyncio
import resource
from typing import Any

from api.http.no_upgrade import NoUpgradeProtocol

HEAD_DEADLINE_S = 30.0
MAX_HEAD_BYTES = 32 * 1024
MAX_WAITING_CONNECTIONS = 2048

_TOO_LONG = b"HTTP/1.1 431 Request Header Fields Too Large\r\nconnection: close\r\ncontent-length: 0\r\n\r\n"


class WaitingRoom:
    """The connections that have no whole request in progress. In a full room, the quietest is closed."""

    def __init__(self) -> None:
        files = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        self._size = MAX_WAITING_CONNECTIONS
        if files != resource.RLIM_INFINITY:
            self._size = min(self._size, files * 3 // 4)
        self._transports: dict[asyncio.Transport, None] = {}

    def enter(self, transport: asyncio.Transport) -> None:
        self.leave(transport)
        self._transports[transport] = None
        if len(self._transports) > self._size:
            quietest = next(iter(self._transports))
            self.leave(quietest)
            quietest.close()

    def leave(self, transport: asyncio.Transport) -> None:
        self._transports.pop(transport, None)


class DeadlineProtocol(NoUpgradeProtocol):
    """uvicorn's only timer runs between requests, and any byte stops it."""

    _room: WaitingRoom

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._timer: asyncio.TimerHandle | None = None
        self._head_bytes = 0
        """Received since the parser last came to the end of a head, or to a piece of a body."""
        self._is_mid_request = False

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._room.enter(transport)
        self._close_in(HEAD_DEADLINE_S)

    def connection_lost(self, exc: Exception | None) -> None:
        self._room.leave(self.transport)
        self._stop_timer()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        if self._is_unoccupied and not self._timer:
            self._close_in(HEAD_DEADLINE_S)
        self._head_bytes += len(data)
        super().data_received(data)
        if self._head_bytes > MAX_HEAD_BYTES and not self.transport.is_closing():
            if self._is_unoccupied:
                self.transport.write(_TOO_LONG)
            self.transport.close()

    def on_message_begin(self) -> None:
        self._is_mid_request = True
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        self._head_bytes = 0
        self._stop_timer()
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0
        self._room.enter(self.transport)
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._head_bytes, self._is_mid_request = 0, False
        if self._is_unoccupied and not self.parser.should_upgrade():  # A refused request's body has ended.
            self._stop_timer()
            self._unset_keepalive_if_required()
            self.timeout_keep_alive_task = self.loop.call_later(self.timeout_keep_alive, self.transport.close)
        else:
            self._room.leave(self.transport)
        super().on_message_complete()

    def on_response_complete(self) -> None:
        super().on_response_complete()
        if self._is_unoccupied and not self.transport.is_closing():
            self._room.enter(self.transport)
            if self._is_mid_request:
                self._close_in(HEAD_DEADLINE_S)

    @property
    def _is_unoccupied(self) -> bool:
        return self.cycle is None or self.cycle.response_complete

    def _close_in(self, seconds: float) -> None:
        self._stop_timer()
        self._timer = self.loop.call_later(seconds, self.transport.close)

    def _stop_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None


def deadline_protocol() -> type[DeadlineProtocol]:
    """The protocol for one server, whose connections share a waiting room."""

    class ServerProtocol(DeadlineProtocol):
        _room = WaitingRoom()

    return ServerProtocol
