"""From a Redis URL to a client."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, suppress
from typing import Any
from urllib.parse import unquote, urlsplit

from arq.connections import ArqRedis
from redis.asyncio import ConnectionPool, Sentinel
from redis.asyncio.connection import AbstractConnection, parse_url
from redis.asyncio.sentinel import SentinelConnectionPool
from redis.connection import HiredisRespSerializer
from redis.exceptions import ConnectionError, RedisError
from redis.exceptions import TimeoutError as RedisTimeoutError

from shared.errors import StartupError
from shared.redis.requirements import unmet_at_start
from shared.redis.scripts import Scripts

_TIMEOUT_S = 3

_SENTINEL_PORT = 26379
_TIMEOUTS: dict[str, Any] = {"socket_timeout": _TIMEOUT_S, "socket_connect_timeout": _TIMEOUT_S}


class _OnUvloop(AbstractConnection):
    """uvloop raises RuntimeError for a write to a socket that was just reset, and redis-py passes that on."""

    async def send_packed_command(
        self, command: bytes | str | Iterable[bytes], check_health: bool = True
    ) -> None:
        try:
            await super().send_packed_command(command, check_health)
        except RuntimeError as error:
            raise ConnectionError("Connection closed by server.") from error


class _Lean(AbstractConnection):
    """redis-py's asyncio client packs a command in Python, and starts a task to time its write."""

    def pack_command(self, *args: Any) -> list[bytes]:
        packed: list[bytes] = HiredisRespSerializer().pack(*args)
        return packed

    async def send_packed_command(
        self, command: bytes | str | Iterable[bytes], check_health: bool = True
    ) -> None:
        timeout_s, self.socket_timeout = self.socket_timeout, None
        try:
            async with asyncio.timeout(timeout_s):
                await super().send_packed_command(command, check_health)
        except TimeoutError:
            raise RedisTimeoutError("Timeout writing to socket") from None
        finally:
            self.socket_timeout = timeout_s


@asynccontextmanager
async def connected(url: str | None) -> AsyncIterator[ArqRedis]:
    """Yields a client whose server has all that is needed. No error repeats the URL, or its password."""
    if url is None:
        raise StartupError("--redis-url (or LLAMARELAY_REDIS_URL) is required")
    try:
        pool = _sentinel_pool(url) if "+sentinel://" in url else ConnectionPool(**_options(url))
        pool.connection_class = type("Connection", (_OnUvloop, _Lean, pool.connection_class), {})
        pool.make_connection()
    except (ValueError, TypeError, RedisError):
        raise StartupError(
            "the Redis URL is not valid: use redis://, rediss://, unix:// or redis+sentinel://, "
            "with special characters in the password percent-encoded"
        ) from None
    redis = ArqRedis(pool)
    try:
        try:
            unmet = await unmet_at_start(Scripts(redis))
        except (RedisError, OSError) as error:
            raise StartupError(f"cannot reach Redis: {describe(error)}") from None
        if unmet:
            raise StartupError(f"Redis {unmet}")
        yield redis
    finally:
        sentinels = pool.sentinel_manager.sentinels if isinstance(pool, SentinelConnectionPool) else []
        for client in (redis, *sentinels):
            with suppress(RedisError):
                await client.connection_pool.disconnect()


def describe(error: Exception) -> str:
    """One line for a log. The rest of a pipeline's or Sentinel's error can quote commands and settings."""
    return str(error).partition("\n")[0].partition(" : ")[0].rpartition("caused error: ")[2][:200]


def _options(url: str) -> dict[str, Any]:
    # redis-py 5 checks a certificate's chain but, unless asked, not whom it was issued to.
    tls = {"ssl_check_hostname": True} if url.startswith("rediss://") else {}
    return {**_TIMEOUTS, **tls, **parse_url(url)}


def _sentinel_pool(url: str) -> SentinelConnectionPool:
    """redis[s]+sentinel://[user:password@]host[:port][,host...]/service[/db][?sentinel_password=...]"""
    parts = urlsplit(url)
    credentials, at, hosts = parts.netloc.rpartition("@")
    service, _, db = parts.path.strip("/").partition("/")
    addresses = [urlsplit(f"//{host}") for host in hosts.split(",")]
    if not service or not all(address.hostname for address in addresses):
        raise ValueError("no service or no host")
    scheme = parts.scheme.removesuffix("+sentinel")
    options = _options(f"{scheme}://{credentials}{at}/{db}?{parts.query}")
    tls = options.pop("connection_class", None) is not None
    sentinel_options = {
        **_TIMEOUTS,
        **{name: value for name, value in options.items() if name.startswith("ssl_")},
        "ssl": tls,
        "password": options.pop("sentinel_password", None),
    }
    sentinels = [(address.hostname, address.port or _SENTINEL_PORT) for address in addresses]
    manager = Sentinel(sentinels, sentinel_kwargs=sentinel_options)
    return SentinelConnectionPool(unquote(service), manager, ssl=tls, **options)
