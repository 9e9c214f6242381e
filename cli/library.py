"""`llamarelay worker --config`, and the same part of `serve`."""

import asyncio
from collections.abc import Callable

from arq.connections import ArqRedis

from cli.health_file import show_health
from cli.options import flag
from shared.errors import StartupError
from shared.process.shutdown import Shutdown, running
from shared.protocol.timers import TIMERS, Timers
from shared.redis.connection import connected
from shared.redis.scripts import Scripts
from shared.settings import LibrarySettings
from worker.library.orders import take_orders
from worker.library.shelf import Shelf
from worker.library.supervisor import Library
from worker.llama.devices import survey_in_subprocess


def check_options(settings: LibrarySettings, *, has_model: bool) -> None:
    """Some options are only for a library, and some only for models that are named on the command line."""
    if has_model and (settings.config or settings.allow_pull):
        option = flag("config" if settings.config else "allow_pull")
        raise StartupError(
            f"{option} is for models that load on demand. Leave MODEL out, and list it in --config"
        )
    if not has_model and (settings.name or settings.alias):
        raise StartupError("--name and --alias are for a MODEL. In --config, each model has its own")


async def library(settings: LibrarySettings, timers: Timers = TIMERS) -> None:
    shelf = Shelf(settings)
    async with connected(settings.redis_url) as redis:
        await run_library(redis, shelf, settings, Shutdown.on_signals(settings.grace), timers=timers)


async def run_library(
    redis: ArqRedis,
    shelf: Shelf,
    settings: LibrarySettings,
    shutdown: Shutdown,
    on_listed: Callable[[], None] = lambda: None,
    on_ready: Callable[[Library], None] = lambda _: None,
    timers: Timers = TIMERS,
) -> None:
    scripts = Scripts(redis, timers)
    machine = await asyncio.to_thread(
        survey_in_subprocess, settings.model_copy(update={"rpc": [], "device": []})
    )
    library = Library(scripts, shelf, machine)

    async def when_ready() -> None:
        await library.has_listed.wait()
        on_listed()
        await library.has_offered.wait()
        on_ready(library)
        await show_health(settings.health_file)

    async with running(when_ready(), *([take_orders(scripts, library)] if settings.allow_pull else [])):
        await library.run(shutdown)
