"""`llamarelay api`."""

import logging
import socket

from api.service import bind, run_api
from shared.process.shutdown import Shutdown
from shared.protocol.timers import TIMERS, Timers
from shared.redis.connection import connected
from shared.settings import ApiSettings

logger = logging.getLogger(__name__)


async def api(settings: ApiSettings, timers: Timers = TIMERS) -> None:
    with bind(settings) as listener:
        async with connected(settings.redis_url) as redis:
            shutdown = Shutdown.on_signals(settings.grace)
            logger.info("listening on %s", url_of(listener))
            await run_api(redis, settings, listener, shutdown, timers)


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
