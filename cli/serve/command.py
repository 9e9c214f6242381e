"""`llamarelay serve`: a pod, a worker for each model and a Redis under one command."""

import asyncio
import contextlib
import itertools
import json
import logging
import shlex
import signal
import socket
import sys
from collections.abc import AsyncIterator
from pathlib import Path

import typer
from arq.connections import ArqRedis
from redis.exceptions import RedisError

from api.service import bind, run_api
from cli.api import url_of
from cli.fetch import fetch_in_thread
from cli.health_file import joint_health
from cli.library import run_library
from cli.options import as_environment, variable
from cli.serve import cache_plan, memory_plan
from cli.serve.children import child, scratch_folder
from cli.serve.private_redis import find_redis_server
from cli.serve.registry import Running, registered
from cli.serve.store import Store, open_store
from shared.errors import StartupError
from shared.process.shutdown import Shutdown, running
from shared.protocol.offer import ModelKind, kind_of
from shared.redis.fleet import ModelStatus, read_fleet
from shared.redis.scripts import Scripts
from shared.settings import ServeSettings, WorkerSettings
from worker.library.shelf import Shelf
from worker.library.supervisor import Library
from worker.loading.prompt_cache import with_disk_tier

logger = logging.getLogger(__name__)

_POLL_S = 0.5
_MAX_STARTS = 4
_FIRST_REQUESTS: dict[ModelKind, tuple[str, dict[str, object]]] = {
    "chat": ("chat/completions", {"messages": [{"role": "user", "content": "Hello!"}]}),
    "embedding": ("embeddings", {"input": "Hello!"}),
    "rerank": ("rerank", {"query": "Who barks?", "documents": ["A cat", "A dog"]}),
}
_KEY_HINT = "Requests need a key. `llamarelay keys add NAME` makes one."


async def serve(models: list[str], settings: ServeSettings) -> None:
    async with _opened(settings) as (listener, scratch, store):
        names = memory_plan.names(models, settings.name)
        files = {name: await fetch_in_thread(model) for name, model in zip(names, models, strict=True)}
        settings = settings.model_copy(
            update={"redis_url": store.url, "declare_model": [*settings.declare_model, *names]}
        )
        settings = with_disk_tier(settings)
        if settings.draft_model:  # Here a download shows its progress.
            await fetch_in_thread(settings.draft_model)
        workers = cache_plan.share_ram(memory_plan.plan(files, settings))
        shutdown = Shutdown.on_signals(settings.grace)
        async with running(_run_workers(store, workers, url_of(listener), settings, scratch)):
            await run_api(store.redis, settings, listener, shutdown)


async def serve_library(settings: ServeSettings) -> None:
    # Reading the shelf first reports a mistake in the file before anything has started.
    if not (Shelf(settings).scan() or settings.config or settings.allow_pull):
        raise StartupError(
            "no model has been pulled. Give a MODEL or --config, or run `llamarelay pull MODEL`"
        )
    if not (settings.redis_url or find_redis_server()):
        raise StartupError(
            "loading models on demand needs redis-server on the PATH, or --redis-url. Or give a MODEL"
        )
    async with _opened(settings) as (listener, _, store):
        settings = settings.model_copy(update={"redis_url": store.url})
        shutdown, listed = Shutdown.on_signals(settings.grace), asyncio.Event()

        def greet(library: Library) -> None:
            print(_library_greeting(library, url_of(listener), settings, store), flush=True)

        library = run_library(store.redis, Shelf(settings), settings, Shutdown(), listed.set, greet)
        async with running(library):
            # A pod that knew no model yet would fail the batches that were kept from the last run.
            while not (listed.is_set() or shutdown.asked.is_set()):
                await asyncio.sleep(0.05)
            if listed.is_set():
                await run_api(store.redis, settings, listener, shutdown)


@contextlib.asynccontextmanager
async def _opened(settings: ServeSettings) -> AsyncIterator[tuple[socket.socket, Path, Store]]:
    """The port, a scratch folder and Redis. From here on, `status` and `keys` find this `serve`."""
    with bind(settings) as listener, scratch_folder() as scratch:
        async with open_store(settings, scratch, listener.getsockname()[1]) as store:
            server = Running(
                url=url_of(listener),
                redis_url=store.url,
                data_dir=store.folder,
                asks_for_key=settings.asks_for_key,
            )
            with registered(server, scratch):
                yield listener, scratch, store


async def _run_workers(
    store: Store, workers: list[memory_plan.Worker], url: str, settings: ServeSettings, scratch: Path
) -> None:
    """The workers start one after another, so that each sees the memory that those before it have taken."""
    async with contextlib.AsyncExitStack() as stack:
        health_files = await stack.enter_async_context(
            joint_health(settings.health_file, len(workers), scratch)
        )
        served = []
        for worker, health_file in zip(workers, health_files, strict=True):
            worker = worker.with_(health_file=health_file)
            ready = asyncio.Event()
            if settings.redis_url:
                await stack.enter_async_context(running(_supervise(worker, ready, alone=len(workers) == 1)))
            else:
                await stack.enter_async_context(running(_work_here(store.redis, worker)))
            served.append(await _served(store.redis, worker.name, health_file))
            ready.set()
        if not settings.redis_url:  # Said only now, so that an error at the start is the only line.
            logger.info(
                "no redis-server on the PATH: queueing in this process, so a crash of the model ends it"
            )
        print(_greeting(served, url, settings, store), flush=True)
        await asyncio.Future()


async def _supervise(worker: memory_plan.Worker, ready: asyncio.Event, *, alone: bool) -> None:
    # The child inherits our variables, so blank them: some options are only for another model's worker.
    environment = {variable(name): "" for name in WorkerSettings.model_fields}
    environment |= as_environment(worker.settings, set(WorkerSettings.model_fields))
    # -P keeps the working directory, which may have an api/ or shared/ of its own, off the import path.
    command = sys.executable, "-P", "-m", "cli", "worker", str(worker.file.path)
    who = "the worker" if alone else f"the worker for {worker.name}"
    for starts in itertools.count(1):
        with child(*command, env=environment) as process:
            while (status := process.poll()) is None:
                await asyncio.sleep(_POLL_S)
        # A worker that is killed while it starts was probably short of memory, and the next plans smaller.
        if not ready.is_set() and (status >= 0 or starts == _MAX_STARTS):
            if status < 0:
                raise StartupError(f"{who} was killed by {signal.Signals(-status).name} while it started")
            if alone:
                raise typer.Exit(1)  # The worker has printed its own error.
            raise StartupError(f"{who} did not start")
        logger.warning("%s ended with status %d: starting another", who, status)
        await asyncio.sleep(_POLL_S)


async def _work_here(redis: ArqRedis, worker: memory_plan.Worker) -> None:
    from cli.worker import work

    await work(redis, worker.file, worker.settings, Shutdown())


async def _served(redis: ArqRedis, name: str, health_file: Path) -> ModelStatus:
    """The health file tells that our own worker has loaded: on a shared Redis, others may have its name."""
    while not health_file.exists():
        await asyncio.sleep(0.05)
    scripts = Scripts(redis)
    while True:
        with contextlib.suppress(RedisError):  # The pod's watchdog reports it.
            for model in await read_fleet(scripts):
                if model.name == name and model.workers:
                    return model
        await asyncio.sleep(0.05)


def _greeting(models: list[ModelStatus], url: str, settings: ServeSettings, store: Store) -> str:
    names = ", ".join(model.name for model in models)
    lines = [f"\nServing {names} at {url}/v1, with a live page at {url}\n"]
    if kept := store.describe():
        lines.append(kept + "\n")
    if not all(model.embeds for model in models) and (cache := cache_plan.describe_disk_tier(settings)):
        lines.append(cache + "\n")
    key = ' -H "Authorization: Bearer $KEY"' if settings.asks_for_key else ""
    if settings.require_key:
        lines.append(_KEY_HINT + "\n")
    for model in models:
        route, hello = _FIRST_REQUESTS[kind_of(embeds=model.embeds, reranks=model.reranks)]
        body = json.dumps({"model": model.name, **hello})
        lines.append(f"  curl {url}/v1/{route}{key} -d {shlex.quote(body)}\n")
    return "\n".join(lines)


def _library_greeting(library: Library, url: str, settings: ServeSettings, store: Store) -> str:
    names = ", ".join(library.models) or "no model yet"
    lines = [f"\nOffering {names} at {url}/v1, with a live page at {url}\n", store.describe()]
    sized = [
        model.sized.settings
        for model in library.models.values()
        if model.sized and not model.sized.card.embeds
    ]
    lines.append(next(filter(None, map(cache_plan.describe_disk_tier, sized)), None))
    lines.append(_KEY_HINT if settings.require_key else None)
    lines.append(f"Each model loads when it is first asked:\n\n  llamarelay chat MODEL --url {url}")
    return "\n\n".join(line.rstrip() for line in lines if line) + "\n"
