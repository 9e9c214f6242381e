"""Start a server for one measurement, read its memory, and leave nothing of it running."""

import asyncio
import os
import shlex
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import IO

import aiohttp
import psutil
from huggingface_hub import constants

_START_TIMEOUT_S = 300
_STOP_TIMEOUT_S = 10


class BenchmarkError(Exception):
    """Ends the run with a message."""


@dataclass(frozen=True)
class Server:
    name: str
    target: str  # A base URL, or a command line that holds {port}.

    @property
    def is_url(self) -> bool:
        return self.target.startswith(("http://", "https://"))


@dataclass
class Running:
    url: str
    process: psutil.Popen | None = None
    log: IO[bytes] | None = None

    async def model(self, session: aiohttp.ClientSession) -> str:
        """Wait until the server lists a model, and give the first."""
        deadline = time.monotonic() + _START_TIMEOUT_S
        while True:
            try:
                async with session.get(f"{self.url}/models", raise_for_status=True) as response:
                    return str((await response.json())["data"][0]["id"])
            except (aiohttp.ClientError, LookupError, TypeError, ValueError) as error:
                if not self.process or self.process.poll() is not None or time.monotonic() > deadline:
                    raise BenchmarkError(f"{self.url}/models lists no model: {error}{self.tail()}") from error
            await asyncio.sleep(0.05)

    def tail(self) -> str:
        if not self.log:
            return ""
        self.log.seek(0)
        return "\nIts last output:\n" + self.log.read()[-2000:].decode(errors="replace")

    def tree(self) -> list[psutil.Process]:
        with suppress(psutil.NoSuchProcess):
            return [self.process, *self.process.children(recursive=True)] if self.process else []
        return []

    def memory_bytes(self) -> int:
        """Not to be read during a measurement: it walks the server's page tables, which stalls it."""
        total = 0
        for process in self.tree():
            with suppress(psutil.Error):
                memory = process.memory_full_info()
                # PSS counts a mapping that processes share, such as the model, once. Only Linux has it.
                total += getattr(memory, "pss", memory.rss)
        return total


@contextmanager
def running(server: Server) -> Iterator[Running]:
    if server.is_url:
        url = server.target.rstrip("/")
        yield Running(url if url.count("/") > 2 else f"{url}/v1")
        return
    port = _free_port()
    with tempfile.TemporaryFile("a+b") as log, tempfile.TemporaryDirectory() as cache:
        env = {**os.environ, "XDG_CACHE_HOME": cache, "HF_HOME": constants.HF_HOME}
        try:
            command = shlex.split(server.target.replace("{port}", str(port)))
            process = psutil.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=env)
        except (OSError, ValueError) as error:
            raise BenchmarkError(f"Cannot start {server.name}: {error}") from error
        started = Running(f"http://127.0.0.1:{port}/v1", process, log)
        try:
            yield started
        finally:
            _stop(process, started.tree())


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def _stop(parent: psutil.Popen, tree: list[psutil.Process]) -> None:
    """Let the parent wind its children down, then end any that are left."""
    with suppress(psutil.NoSuchProcess, psutil.TimeoutExpired):
        parent.terminate()
        parent.wait(_STOP_TIMEOUT_S)
    for process in tree:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    parent.wait()
