"""`llamarelay serve`: a pod, a worker and a Redis under one command."""

import asyncio
import contextlib
import json
import logging
import shlex
import signal
import sys
from collections.abc import AsyncIterator

import typer
from arq.connections import ArqRedis

from api.service import bind, run_api
from cli.api import url_of
from cli.children import child, find_redis_server, private_redis
from cli.fetch import fetch_aside
from cli.options import as_environment
from shared.connection import connected
from shared.errors import StartupError
from shared.fleet import read_fleet
from shared.scripts import Scripts
from shared.settings import ServeSettings, WorkerSettings
from shared.shutdown import Shutdown, running
from worker.models import ModelFile

logger = logging.getLogger(__name__)

_POLL_S = 0.5


async def serve(model: str, settings: ServeSettings) -> None:
    with bind(settings) as listener:
        async with _redis(settings) as (redis, redis_url):
            file = await fetch_aside(model)
            name = settings.name or file.name
            settings = settings.model_copy(
                update={
                    "redis_url": redis_url,
                    "name": name,
                    "declare_model": [*settings.declare_model, name],
                }
            )
            shutdown = Shutdown.on_signals(settings.grace)
            ready = asyncio.Event()
            workers = _supervise(file, settings, ready) if redis_url else _work_here(redis, file, settings)
            async with running(workers, _greet(redis, url_of(listener), settings, ready)):
                await run_api(redis, settings, listener, shutdown)


@contextlib.asynccontextmanager
async def _redis(settings: ServeSettings) -> AsyncIterator[tuple[ArqRedis, str | None]]:
    """Yields a client, and the URL by which another process can reach the same server, if there is one."""
    async with contextlib.AsyncExitStack() as stack:
        url = settings.redis_url
        if url is None and (program := find_redis_server()):
            url = await stack.enter_async_context(private_redis(program))
        if url is None:
            from fakeredis import FakeAsyncRedis

            logger.info(
                "no redis-server on the PATH: queueing in this process, so a crash of the model ends it"
            )
            yield ArqRedis(FakeAsyncRedis().connection_pool), None
        else:
            yield await stack.enter_async_context(connected(url)), url


async def _supervise(file: ModelFile, settings: ServeSettings, ready: asyncio.Event) -> None:
    environment = as_environment(settings, set(WorkerSettings.model_fields))
    while True:
        # -P keeps the working directory, which may have an api/ or shared/ of its own, off the import path.
        with child(sys.executable, "-P", "-m", "cli", "worker", str(file.path), env=environment) as worker:
            while (status := worker.poll()) is None:
                await asyncio.sleep(_POLL_S)
        if not ready.is_set():
            if status < 0:
                raise StartupError(
                    f"the worker was killed by {signal.Signals(-status).name} while it started"
                )
            raise typer.Exit(1)  # It has said why.
        logger.warning("the worker ended with status %d: starting another", status)
        await asyncio.sleep(_POLL_S)


async def _work_here(redis: ArqRedis, file: ModelFile, settings: ServeSettings) -> None:
    from cli.worker import work

    await work(redis, file, settings, Shutdown())


async def _greet(redis: ArqRedis, url: str, settings: ServeSettings, ready: asyncio.Event) -> None:
    scripts = Scripts(redis)
    while not any(model.name == settings.name and model.workers for model in await read_fleet(scripts)):
        await asyncio.sleep(0.05)
    ready.set()
    body = json.dumps({"model": settings.name, "messages": [{"role": "user", "content": "Hello!"}]})
    key = ' -H "Authorization: Bearer $KEY"' if settings.api_key else ""
    print(f"\nServing {settings.name} at {url}/v1, with a live page at {url}\n")
    print(f"  curl {url}/v1/chat/completions{key} -d {shlex.quote(body)}\n", flush=True)
