"""`llamarelay status`."""

import contextlib

from pydantic import TypeAdapter, ValidationError

from cli.fleet_access import chosen_redis, scripts_on
from cli.serve.registry import find_serve
from cli.tables import print_table
from shared.errors import StartupError
from shared.redis.fleet import ModelStatus, Status, WorkerStatus, read_fleet
from shared.settings import ClientSettings, StatusSettings

_STATUS = TypeAdapter(Status)


async def status(settings: StatusSettings, *, as_json: bool) -> None:
    models = await _read(settings)
    if as_json:
        print(_STATUS.dump_json(Status(models), indent=2).decode())
        return
    if not models:
        print("No model is known: no worker has registered one, and no pod has declared one.")
        return
    print_table("MODEL", "CONTEXT WORKERS SLOTS RUNNING WAITING", list(map(_model_row, models)))
    workers = [_worker_row(model, worker) for model in models for worker in model.workers]
    caches = [_cache_row(worker) for model in models for worker in model.workers if worker.stats.kv_tokens]
    batches: list[list[object]] = [[model.name, model.batch_running, model.batch_waiting] for model in models]
    for names, figures, rows in (
        ("WORKER MODEL STATE", "SLOTS KV TOKENS PREEMPTIONS", workers),
        ("CACHE", "PREFILLED POOL-HITS RAM-HITS DISK-HITS POOL RAM-MB DISK-MB", caches),
        ("BATCHES", "RUNNING WAITING", [row for row in batches if any(row[1:])]),
    ):
        if rows:
            print()
            print_table(names, figures, rows)


async def _read(settings: StatusSettings) -> list[ModelStatus]:
    redis_url, url = chosen_redis(settings), settings.url
    if not redis_url and not url:
        try:
            server = find_serve(settings)
        except StartupError as error:
            raise StartupError(f"{error}. With --url, this asks a server's GET /status") from None
        redis_url, url = server.redis_url, server.url
    if redis_url:
        async with scripts_on(redis_url) as scripts:
            return await read_fleet(scripts)
    from cli.http_client import Server  # Late, as the API image has no HTTP client.

    with contextlib.closing(Server(ClientSettings(url=str(url), api_key=settings.api_key), base="")) as http:
        try:
            return _STATUS.validate_python(http.call("GET", "/status")).models
        except ValidationError:
            raise StartupError("the server at --url is not llamarelay: its /status is another") from None


def _model_row(model: ModelStatus) -> list[object]:
    slots = f"{sum(worker.busy for worker in model.workers)}/{sum(worker.slots for worker in model.workers)}"
    return [model.name, model.context or "-", len(model.workers), slots, model.running, model.waiting]


def _worker_row(model: ModelStatus, worker: WorkerStatus) -> list[object]:
    stats = worker.stats
    state = "draining" if worker.draining else "busy" if worker.busy else "idle"
    kv = f"{stats.kv_used_tokens}/{stats.kv_tokens}" if stats.kv_tokens else "-"
    use = [f"{worker.busy}/{worker.slots}", kv]
    return [worker.id, model.name, state, *use, stats.generated_tokens_total, stats.preemptions_total]


def _cache_row(worker: WorkerStatus) -> list[object]:
    """Prompt tokens by where they came from, and then how full each tier is."""
    stats = worker.stats
    hits = [stats.pool_hit_tokens_total, stats.ram_hit_tokens_total, stats.disk_hit_tokens_total]
    sizes = [
        f"{stats.pool_tokens}/{stats.kv_tokens}",
        _megabytes(stats.ram_bytes, stats.ram_limit_bytes),
        _megabytes(stats.disk_bytes, stats.disk_limit_bytes),
    ]
    return [worker.id, stats.prefilled_tokens_total, *hits, *sizes]


def _megabytes(used_bytes: int, limit_bytes: int) -> str:
    return f"{used_bytes / 1e6:.0f}/{limit_bytes / 1e6:.0f}" if limit_bytes else "off"
