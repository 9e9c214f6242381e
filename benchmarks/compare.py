"""Compare OpenAI-compatible servers on the same requests. The first server is set against the others.

    python -m benchmarks.compare \\
        --server llamarelay "llamarelay serve model.gguf --port {port}" \\
        --server llama-server "llama-server -m model.gguf -np 16 --port {port}" \\
        --server remote https://example.com/v1

A command is started afresh for each measurement, so only the measured server runs, and its memory is read.
It gets an empty XDG_CACHE_HOME, so that no round is warmed by an earlier one's prompt cache on disk.
For a model that is slow to load, --keep-running starts and warms each command once, and it keeps its caches.
A URL is used as it is, with BENCHMARK_API_KEY if that is set; it keeps its cache, so change --seed between
runs. The exit status is 1 if any reply was invalid.
"""

import argparse
import asyncio
import json
import os
import platform
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import aiohttp

from benchmarks import chart, client, embeddings, rerank, results, tables
from benchmarks.results import Run
from benchmarks.servers import BenchmarkError, Running, Server, running
from benchmarks.workloads import SAMPLING, WORKLOADS, Workload

_FORMAT = 2  # Of the JSON file.
_DEFAULT = "solo,crowd,agents,extract"


def main(argv: list[str] | None = None) -> int:
    options = _options(argv)
    runs: list[Run] = []
    known: dict[str, Any] = {}  # What earlier replies said, by request, for later ones to agree with.
    try:
        options.out.parent.mkdir(parents=True, exist_ok=True)
        with ExitStack() as stack:
            started: dict[Server, Running] = {}
            for number, workload, server in _schedule(options):
                if server not in started:
                    started[server] = stack.enter_context(running(server))
                runs.append(asyncio.run(_measure(server, started[server], workload, number, options, known)))
                _show_progress(runs[-1])
                if not options.keep_running:
                    stack.close()
                    started.clear()
    except (BenchmarkError, OSError) as error:
        print(error, file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    finally:
        if runs:  # What was measured outlives a failure or Ctrl-C.
            _report(runs, options)
    return int(any(run.errors for run in runs))


def _options(argv: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.compare",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("--server", nargs=2, action="append", required=True, metavar=("NAME", "COMMAND_OR_URL"))
    add(
        "--workloads",
        type=_workloads,
        default=_DEFAULT,
        help=f"some of {','.join(WORKLOADS)}; default: {_DEFAULT}",
    )
    add(
        "--only", nargs=2, action="append", default=[], metavar=("NAME", "WORKLOADS"), help="limit one server"
    )
    add("--rounds", type=int, default=5, help="default: 5")
    add("--size", type=float, default=1, help="scales request counts and lengths; 0.25 suits a slow model")
    add("--keep-running", action="store_true", help="start each command once, not for each measurement")
    add(
        "--warm-up",
        type=float,
        default=0,
        metavar="SECONDS",
        help="of requests before each measurement, for a virtual machine that is slow after a rest",
    )
    add("--seed", type=int, default=0, help="picks the prompts")
    add("--model", help="default: the first that each server lists")
    add("--out", type=Path, default=Path("dist/benchmark"), help="writes OUT.md, OUT.json and OUT.svg")
    options = parser.parse_args(argv)
    options.servers = [Server(*pair) for pair in options.server]
    names = [server.name for server in options.servers]
    try:
        options.only = {name: _workloads(text) for name, text in options.only}
    except argparse.ArgumentTypeError as error:
        parser.error(f"--only: {error}")
    if len(set(names)) < len(names) or options.only.keys() - names:
        parser.error("each --server needs a name of its own, and --only takes one of those names")
    if any(not server.is_url and "{port}" not in server.target for server in options.servers):
        parser.error("a server is an http(s) URL, or a command with {port} where its port goes")
    if options.rounds < 1 or not 0 < options.size <= 10:
        parser.error("--rounds must be at least 1, and --size above 0 and at most 10")
    return options


def _workloads(text: str) -> list[str]:
    names = list(dict.fromkeys(text.lower().split(",")))
    if not set(names) <= WORKLOADS.keys():
        raise argparse.ArgumentTypeError(f"{text!r} is not a list of some of {','.join(WORKLOADS)}")
    return names


def _schedule(options: argparse.Namespace) -> Iterator[tuple[int, Workload, Server]]:
    """Runs that are compared lie close in time, and each round another server goes first."""
    for index in range(options.rounds):
        for name in options.workloads:
            servers = [server for server in options.servers if name in options.only.get(server.name, [name])]
            for turn in range(len(servers)):
                yield index + 1, WORKLOADS[name], servers[(index + turn) % len(servers)]


async def _measure(
    server: Server,
    live: Running,
    workload: Workload,
    number: int,
    options: argparse.Namespace,
    known: dict[str, Any],
) -> Run:
    drive = partial(client.drive, converses=workload.converses)
    if workload.embeds:
        drive = partial(rerank.drive if workload.reranks else embeddings.drive, known=known)
    key = os.environ.get("BENCHMARK_API_KEY")
    session = aiohttp.ClientSession(
        headers={"Authorization": f"Bearer {key}"} if key else None,
        timeout=aiohttp.ClientTimeout(total=900),
    )
    async with session:
        listed = await live.model(session)
        model = options.model or listed
        if number == 1 or not options.keep_running:
            _, replies = await drive(session, live.url, model, workload.warm_up(), clients=1)
            if all(reply.error for reply in replies):
                raise BenchmarkError(f"{server.name} failed its warm-up: {replies[0].error}{live.tail()}")
        deadline = time.monotonic() + options.warm_up
        while time.monotonic() < deadline:
            await drive(session, live.url, model, workload.warm_up()[:1], clients=1)
        bodies = workload.bodies(f"{options.seed} {number}", options.size)
        await drive(session, live.url, model, bodies[: workload.unmeasured], workload.clients)
        bodies = bodies[workload.unmeasured :]
        seconds, replies = await drive(session, live.url, model, bodies, workload.clients)
    figures = results.figures(seconds, replies, live.memory_bytes(), embeds=workload.embeds)
    errors = [reply.error for reply in replies if reply.error]
    return Run(workload.name, server.name, number, figures, sum(reply.short for reply in replies), errors)


def _show_progress(run: Run) -> None:
    rate = run.figures["requests_per_s"]
    print(f"round {run.round}  {run.workload:8}{rate:7.2f} requests/s  {run.server}", file=sys.stderr)
    for error in dict.fromkeys(run.errors):
        print(f"  invalid: {error}", file=sys.stderr)


def _report(runs: list[Run], options: argparse.Namespace) -> None:
    subject = options.servers[0].name
    rows = results.summarize(runs, subject)
    record = {
        "format": _FORMAT,
        "machine": {"system": platform.platform(), "cpus": os.cpu_count()},
        "settings": {
            "seed": options.seed,
            "size": options.size,
            "warm_up_s": options.warm_up,
            "keep_running": options.keep_running,
            "sampling": SAMPLING,
        },
        "servers": [asdict(server) for server in options.servers],
        "best_peers": {row.workload: row.server for row in results.best_peers(rows)},
        "rows": [asdict(row) for row in rows],
        "runs": [asdict(run) for run in runs],
    }
    table = tables.markdown(rows, subject)
    files = {"md": table, "json": json.dumps(record, indent=1) + "\n", "svg": chart.svg(rows, subject)}
    for suffix, text in files.items():
        Path(f"{options.out}.{suffix}").write_text(text, "utf-8")
    print(table)
    print(f"Wrote {options.out}.md, .json and .svg", file=sys.stderr)


if __name__ == "__main__":
    sys.exit(main())
