"""`llamarelay status`."""

from pydantic import TypeAdapter
from redis.exceptions import RedisError
from rich.console import Console
from rich.table import Column, Table

from shared.errors import StartupError
from shared.redis.connection import connected, describe
from shared.redis.fleet import ModelStatus, Status, WorkerStatus, read_fleet
from shared.redis.scripts import Scripts
from shared.settings import RedisSettings


async def status(settings: RedisSettings, *, as_json: bool) -> None:
    if settings.redis_url is None:
        raise StartupError(
            "--redis-url (or LLAMARELAY_REDIS_URL) is required. "
            "A `serve` with a private Redis shows the same on its page, and at GET /status."
        )
    async with connected(settings.redis_url) as redis:
        try:
            models = await read_fleet(Scripts(redis))
        except RedisError as error:
            raise StartupError(f"cannot read from Redis: {describe(error)}") from None
    if as_json:
        print(TypeAdapter(Status).dump_json(Status(models), indent=2).decode())
    elif not models:
        print("No model is known: no worker has registered one, and no pod has declared one.")
    else:
        # Names are plain text, and are never cut to fit.
        console = Console(markup=False, emoji=False, highlight=False, width=10_000)
        console.print(_table("MODEL", "CONTEXT WORKERS SLOTS RUNNING WAITING", list(map(_model_row, models))))
        if rows := [_worker_row(model, worker) for model in models for worker in model.workers]:
            console.print()
            console.print(_table("WORKER MODEL STATE", "SLOTS KV TOKENS PREEMPTIONS", rows))
        chats = [worker for model in models for worker in model.workers if worker.stats.kv_tokens]
        if rows := list(map(_cache_row, chats)):
            console.print()
            console.print(_table("CACHE", "PREFILLED POOL-HITS RAM-HITS DISK-HITS POOL RAM-MB DISK-MB", rows))
        batches: list[list[object]] = [
            [model.name, model.batch_running, model.batch_waiting] for model in models
        ]
        if rows := [row for row in batches if any(row[1:])]:
            console.print()
            console.print(_table("BATCHES", "RUNNING WAITING", rows))


def _model_row(model: ModelStatus) -> list[object]:
    slots = f"{sum(worker.busy for worker in model.workers)}/{sum(worker.slots for worker in model.workers)}"
    return [model.name, model.context or "-", len(model.workers), slots, model.running, model.waiting]


def _worker_row(model: ModelStatus, worker: WorkerStatus) -> list[object]:
    stats = worker.stats
    state = "draining" if worker.draining else "busy" if worker.busy else "idle"
    use = [f"{worker.busy}/{worker.slots}", f"{stats.kv_used_tokens}/{stats.kv_tokens}"]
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


def _table(names: str, figures: str, rows: list[list[object]]) -> Table:
    columns = [*map(Column, names.split()), *(Column(name, justify="right") for name in figures.split())]
    table = Table(*columns, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*map(str, row))
    return table
