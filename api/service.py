"""A pod's life: bind, serve until told to stop, and let its answers finish."""

import asyncio
import contextlib
import ipaddress
import logging
import socket
from collections.abc import Iterator

import uvicorn
from redis.asyncio import Redis

from api.app import create_app
from api.batches.poller import poll_batches
from api.http.deadlines import deadline_protocol
from api.relay.client import Relay
from shared.errors import RelayError, StartupError
from shared.process.shutdown import Shutdown, running
from shared.process.tuning import return_free_pages, return_large_blocks, share_the_gil
from shared.protocol.timers import TIMERS, Timers
from shared.settings import ApiSettings

logger = logging.getLogger(__name__)

_ERROR_DELIVERY_S = 2.0
# Longer than gateways and SDKs keep an idle connection, so that it is never closed under their request.
_IDLE_CONNECTION_S = 130


def bind(settings: ApiSettings) -> socket.socket:
    """Separate from serving, so that a taken port is found before a model is fetched."""
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        listener = socket.create_server((settings.host, settings.port), family=family, backlog=4096)
    except OSError as error:
        reason = (error.strerror or str(error)).partition(" (while")[0]
        raise StartupError(f"cannot listen on {settings.host}:{settings.port}: {reason}") from None
    if not settings.asks_for_key and not ipaddress.ip_address(listener.getsockname()[0]).is_loopback:
        logger.warning("listening on %s with no --api-key: anyone who reaches it can use it", settings.host)
    return listener


class _Server(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # `Shutdown` handles the signals.


async def run_api(
    redis: Redis, settings: ApiSettings, listener: socket.socket, shutdown: Shutdown, timers: Timers = TIMERS
) -> None:
    share_the_gil()
    return_large_blocks()
    relay = Relay(redis, settings, timers)
    config = uvicorn.Config(
        create_app(relay, settings, shutdown),
        lifespan="off",
        http=deadline_protocol(),
        ws="none",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        backlog=4096,
        timeout_keep_alive=_IDLE_CONNECTION_S,
    )
    server = _Server(config)
    async with (
        relay.running(),
        running(_stop(server, relay, shutdown), poll_batches(relay), return_free_pages()),
    ):
        await server.serve([listener])


async def _stop(server: uvicorn.Server, relay: Relay, shutdown: Shutdown) -> None:
    await shutdown.asked.wait()
    server.config.timeout_lame_duck = int(min(relay.scripts.timers.unready_s, shutdown.grace_s))
    server.should_exit = True
    await shutdown.overdue.wait()
    message = "The server shut down before the answer was complete."
    relay.watchdog.close(RelayError(503, message, code="shutting_down"))
    await asyncio.sleep(_ERROR_DELIVERY_S)
    # Abort the clients that have not read their error yet. No client takes an abort for success.
    for connection in list(server.server_state.connections):
        connection.transport.abort()
