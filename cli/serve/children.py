"""The processes that `serve` starts, none of which may outlive it."""

import asyncio
import contextlib
import os
import shutil
import subprocess
import tempfile
from collections.abc import AsyncIterator, Iterator
from pathlib import Path

from shared.errors import StartupError
from shared.process.shutdown import running

# A shell script that runs a command, and kills it when standard input closes. That input is a pipe from this
# process, so it closes however this process ends, even by `kill -9`.
_TETHER = 'exec 3<&0 </dev/null; (read -r _ <&3; kill -HUP $$ && kill $$) >/dev/null 2>&1 & exec "$@" 3<&-'


@contextlib.contextmanager
def child(*command: str, env: dict[str, str] | None = None) -> Iterator[subprocess.Popen[bytes]]:
    """Run a command in a session of its own, so that Ctrl-C reaches only us and we stop things in order."""
    tethered = ["sh", "-c", _TETHER, "sh", *command]
    environment = {**os.environ, **(env or {})}
    with subprocess.Popen(
        tethered, stdin=subprocess.PIPE, env=environment, start_new_session=True
    ) as process:
        yield process


def find_redis_server() -> str | None:
    return shutil.which("redis-server") or shutil.which("valkey-server")


@contextlib.asynccontextmanager
async def private_redis(program: str) -> AsyncIterator[str]:
    """Yields a new Redis's URL. It has no port and saves nothing, and only this user can open its socket."""
    with tempfile.TemporaryDirectory(prefix="llamarelay-") as folder:
        socket, log = Path(folder, "redis.sock"), Path(folder, "redis.log")
        options = [
            "--port",
            "0",
            "--unixsocket",
            str(socket),
            "--save",
            "",
            "--dir",
            folder,
            "--logfile",
            str(log),
        ]
        with child(program, *options) as process:
            while not socket.exists():
                if process.poll() is not None:
                    last_line = log.read_text().strip().rpartition("\n")[2] if log.exists() else ""
                    raise StartupError(f"{program} did not start. {last_line}")
                await asyncio.sleep(0.01)
            async with running(_watch(process, program)):
                yield f"unix://{socket}"


async def _watch(process: subprocess.Popen[bytes], program: str) -> None:
    while process.poll() is None:
        await asyncio.sleep(1)
    raise StartupError(f"the private {program} has ended, with status {process.returncode}")
