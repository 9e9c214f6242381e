"""The process of one loaded model, from both sides.

Its assignment is one line on standard input. When that input closes, as it does however the library ends, it
stops at once. SIGTERM lets its answers finish. Why it could not start goes to standard output.
"""

import asyncio
import contextlib
import gc
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

import uvloop
from pydantic import BaseModel

from shared.errors import StartupError
from shared.process.logging import configure_logging
from shared.process.shutdown import Shutdown
from shared.process.tracing import configure_tracing
from shared.protocol.timers import JOB_TIMEOUT_S, Timers
from shared.redis.connection import connected
from shared.settings import ENV_PREFIX, WorkerSettings
from worker.library.sizing import Sized
from worker.loading.load import load
from worker.models import ModelFile
from worker.service import run_worker

_CAUSE_CHARS = 2000


class _Assignment(BaseModel):
    worker_id: str
    path: Path
    digest: str
    options: dict[str, Any]
    timers: Timers


class Child:
    """Starts with no model, so that one can be kept ready with Python's imports behind it."""

    def __init__(self) -> None:
        environment = {name: value for name, value in os.environ.items() if not name.startswith(ENV_PREFIX)}
        # -P keeps the working directory off the import path. In its own session, Ctrl-C does not reach it.
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=environment,
            start_new_session=True,
            bufsize=0,
        )

    def assign(self, worker_id: str, model: Sized, timers: Timers) -> None:
        options = model.settings.model_dump(mode="json", exclude_unset=True)
        file = model.file
        assignment = _Assignment(
            worker_id=worker_id, path=file.path, digest=file.digest, options=options, timers=timers
        )
        assert self._process.stdin
        with contextlib.suppress(BrokenPipeError):  # `ending` reports it.
            self._process.stdin.write(assignment.model_dump_json().encode() + b"\n")

    def drain(self) -> None:
        self._process.terminate()

    def hurry(self) -> None:
        assert self._process.stdin
        self._process.stdin.close()

    def ending(self) -> str | None:
        """None while it runs, and then why it ended."""
        status, output = self._process.poll(), self._process.stdout
        if status is None:
            return None
        assert output
        said = "" if output.closed else output.read().decode(errors="replace").strip()
        if status < 0:
            return f"its process was killed by signal {-status}"
        return said.rpartition("\n")[2] or f"its process ended with status {status}"

    @property
    def was_killed(self) -> bool:
        return (self._process.returncode or 0) < 0

    def close(self) -> None:
        """Blocks until the process has ended."""
        self.hurry()
        with self._process:
            self._process.wait()


async def _work(assignment: _Assignment, settings: WorkerSettings) -> None:
    shutdown, loop = Shutdown.on_signals(JOB_TIMEOUT_S), asyncio.get_running_loop()

    def hurry() -> None:
        loop.remove_reader(sys.stdin)
        shutdown.ask(0)

    loop.add_reader(sys.stdin, hurry)
    file = ModelFile(assignment.path, settings.name or "", assignment.digest)
    async with connected(settings.redis_url) as redis:
        with load(file, settings) as served:
            await run_worker(redis, served, shutdown, assignment.timers, assignment.worker_id)


def main() -> None:
    gc.freeze()  # Or the exit, for which the next model waits, would walk all that the imports have made.
    if line := sys.stdin.buffer.readline():
        assignment = _Assignment.model_validate_json(line)
        try:
            settings = WorkerSettings(**assignment.options)
            configure_logging(settings)
            configure_tracing("llamarelay-worker")
            uvloop.run(_work(assignment, settings))
        except StartupError as error:
            print(" ".join(str(error).split())[:_CAUSE_CHARS])
            sys.exit(1)


if __name__ == "__main__":
    main()
