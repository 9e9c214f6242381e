"""The redis-server that `serve` starts for itself."""

import asyncio
import contextlib
import shutil
import subprocess
from collections.abc import AsyncIterator
from pathlib import Path
from urllib.parse import quote

from redis.asyncio import Redis
from redis.exceptions import RedisError

from cli.serve.children import child
from cli.serve.data_dir import try_to_lock
from shared.errors import StartupError
from shared.process.shutdown import running

_FORMAT = "v1"
_POLL_S = 0.02
_PREDECESSOR_S = 30
_REWRITE_S = 10


def find_redis_server() -> str | None:
    return shutil.which("redis-server") or shutil.which("valkey-server")


@contextlib.asynccontextmanager
async def private_redis(program: str, scratch: Path, data_dir: Path) -> AsyncIterator[str]:
    """Yields a new Redis's URL. It has no port, and only this user can open its socket and its data."""
    # The socket is not beside the data, whose path may be longer than a socket's can be.
    socket, log, folder = scratch / "redis.sock", scratch / "redis.log", data_dir / _FORMAT
    folder.mkdir(mode=0o700, exist_ok=True)
    options = {
        "port": 0,
        "unixsocket": socket,
        "logfile": log,
        "dir": folder,
        "save": "",
        "appendonly": "yes",
    }
    flags = [word for name, value in options.items() for word in (f"--{name}", str(value))]
    url = f"unix://{quote(str(socket))}"
    with (folder / "redis.lock").open("a") as lock:
        # The Redis of a `serve` that was killed a moment ago may still be writing. It holds this lock.
        try:
            async with asyncio.timeout(_PREDECESSOR_S):
                while not try_to_lock(lock):
                    await asyncio.sleep(_POLL_S)
        except TimeoutError:
            raise StartupError(f"an earlier {program} is still using {folder}") from None
        with child(program, *flags, keeps=(lock.fileno(),)) as process:
            async with Redis.from_url(url) as redis:
                while not await _answers(redis):
                    if process.poll() is not None:
                        last_line = log.read_text().strip().rpartition("\n")[2] if log.exists() else ""
                        raise StartupError(f"{program} did not start on {folder}. {last_line}")
                    await asyncio.sleep(_POLL_S)
                async with running(_watch(process, program)):
                    yield url
                await _compact(redis)


async def _answers(redis: Redis) -> bool:
    try:
        return bool(await redis.ping())
    except RedisError:  # It has no socket yet, or is loading its data.
        return False


async def _compact(redis: Redis) -> None:
    """The append-only file holds every prompt and answer that has passed. Leave only what is stored."""
    with contextlib.suppress(RedisError, TimeoutError):
        async with asyncio.timeout(_REWRITE_S):
            await redis.bgrewriteaof()
            while (await redis.info("persistence"))["aof_rewrite_in_progress"]:
                await asyncio.sleep(_POLL_S)


async def _watch(process: subprocess.Popen[bytes], program: str) -> None:
    while process.poll() is None:
        await asyncio.sleep(1)
    raise StartupError(f"the private {program} has ended, with status {process.returncode}")
