"""The commands. Each imports its side only when it runs: an API pod has no llama.cpp."""

import asyncio
import contextlib
import gc
import json
import resource
import sys
from collections.abc import Coroutine
from importlib import metadata
from pathlib import Path
from typing import Annotated, Any

import typer
import uvloop

from cli import keys
from cli.options import variable, with_settings
from shared.errors import StartupError
from shared.process.logging import configure_logging
from shared.process.tracing import configure_tracing
from shared.settings import (
    ApiSettings,
    BatchSettings,
    ClientSettings,
    DeviceSettings,
    LibrarySettings,
    ServeSettings,
    Settings,
    StatusSettings,
    WorkerSettings,
)

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
app.add_typer(keys.app, name="keys")

_MODEL = typer.Argument(
    envvar=variable("model"),
    metavar="MODEL",
    help="A GGUF file, a folder, or a Hugging Face repo, with :QUANT to pick a file.",
)


def _print_version(asked: bool) -> None:
    if asked:
        print(metadata.version("llamarelay"))
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """An OpenAI-compatible server for llama.cpp models. Every setting is also a LLAMARELAY_* variable."""


@app.command()
@with_settings
def serve(
    settings: ServeSettings,
    model: Annotated[str | None, _MODEL] = None,
    more: Annotated[
        list[str] | None,
        typer.Argument(metavar="MORE", help="More models, such as one for embeddings."),
    ] = None,
) -> None:
    """Run everything: the API, a worker for each model and, without --redis-url, a private Redis.

    With no MODEL, it offers those of --config, or else all that have been pulled, and loads each on demand.
    """
    from cli.library import check_options
    from cli.serve.command import serve, serve_library

    check_options(settings, has_model=bool(model))
    _run("api", settings, serve([model, *(more or [])], settings) if model else serve_library(settings))


@app.command()
@with_settings
def api(settings: ApiSettings) -> None:
    """Run one API pod."""
    from cli.api import api

    _run("api", settings, api(settings))


@app.command()
@with_settings
def worker(settings: LibrarySettings, model: Annotated[str | None, _MODEL] = None) -> None:
    """Run one worker for a model, or one that loads the models of --config on demand."""
    from cli.library import check_options, library
    from cli.worker import worker

    if not (model or settings.config or settings.allow_pull):
        raise typer.BadParameter("Give a MODEL, or --config.")
    check_options(settings, has_model=bool(model))
    _run("worker", settings, worker(model, settings) if model else library(settings))


@app.command()
@with_settings
def device(settings: DeviceSettings) -> None:
    """Lend this machine's GPUs, or else its CPU, to a worker that names it with --rpc."""
    from cli.device import device

    configure_logging(settings)
    device(settings)


@app.command()
@with_settings
def doctor(
    settings: WorkerSettings,
    model: Annotated[str | None, _MODEL] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Show the build, the devices and, for a MODEL, the memory plan and the family of a worker."""
    from cli.doctor.report import examine
    from cli.doctor.text import render

    configure_logging(settings)
    report = examine(model, settings)
    print(json.dumps(report, indent=2) if as_json else render(report))
    raise typer.Exit(1 if report["errors"] else 0)


@app.command()
def pull(model: Annotated[str, _MODEL]) -> None:
    """Fetch a model, convert it if need be, and print the path of its GGUF."""
    from worker.models import fetch

    print(fetch(model, refresh=True).path)


@app.command("list")
def list_(as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False) -> None:
    """Show the models that have been pulled."""
    from cli.models import list_models

    list_models(as_json=as_json)


@app.command()
def rm(names: Annotated[list[str], typer.Argument(metavar="NAME", help="As `list` shows it.")]) -> None:
    """Remove pulled models. Files that other models need, or that other tools fetched, stay."""
    from cli.models import remove_models

    remove_models(names)


@app.command()
@with_settings
def chat(
    settings: ClientSettings,
    model: Annotated[
        str, typer.Argument(metavar="MODEL", help="A name or an alias. Default: the only chat model.")
    ] = "",
    prompt: Annotated[str | None, typer.Argument(metavar="PROMPT", help="Answer this, and leave.")] = None,
    system: Annotated[str, typer.Option(help="A system prompt.")] = "",
) -> None:
    """Chat with a server. Without --url, a running `serve` goes before the default address."""
    from cli.chat import chat

    chat(model, prompt, system, settings)


@app.command()
@with_settings
def status(
    settings: StatusSettings,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, as GET /status returns it.")] = False,
) -> None:
    """Show the models, their workers and their queues."""
    from cli.status import status

    asyncio.run(status(settings, as_json=as_json))


@app.command()
@with_settings
def batch(
    source: Annotated[
        Path, typer.Argument(metavar="FILE", help="Requests in the JSONL of OpenAI's Batch API.")
    ],
    output: Annotated[
        Path,
        typer.Option("--output", "-o", envvar=variable("output"), help="Where each request's result goes."),
    ],
    settings: BatchSettings,
) -> None:
    """Run a file of requests as a batch on a server. If it is interrupted, the same command picks it up."""
    from cli.batch.command import run_batch

    raise typer.Exit(run_batch(source, output, settings))


def _run(role: str, settings: Settings, service: Coroutine[Any, Any, None]) -> None:
    configure_logging(settings)
    configure_tracing(f"llamarelay-{role}")
    # Every open stream is a file, and the usual soft limit is 1024 or less.
    with contextlib.suppress(ValueError, OSError):
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 65536 if hard < 0 else hard), hard))
    gc.freeze()  # Or each full collection would stall every stream, to walk what the imports have made.
    with asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:
        runner.run(service)


def main() -> None:
    try:
        app(prog_name="llamarelay")
    except StartupError as error:
        sys.exit(f"llamarelay: {error}")
    except ModuleNotFoundError as error:
        sys.exit(
            f"llamarelay: this command needs the module {error.name}. The API image has no worker in it."
        )
