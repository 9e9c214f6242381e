"""Which models are known, and how their workers and queues stand."""

from dataclasses import dataclass
from typing import Any

from pydantic import computed_field

from shared.protocol.stats import WorkerStats
from shared.redis.scripts import Scripts


@dataclass(frozen=True)
class WorkerStatus:
    id: str
    slots: int
    busy: int
    draining: bool
    stats: WorkerStats


@dataclass(frozen=True)
class ModelStatus:
    name: str
    created: int
    context: int | None
    """Unknown until a worker has loaded the model."""
    embeds: bool
    """Also true of a reranker."""
    waiting: int
    running: int
    batch_waiting: int
    """Lines of batches are queued a few at a time, so this does not say how many are left."""
    batch_running: int
    workers: list[WorkerStatus]
    loadable: bool
    """Whether a living library would load it for a request."""
    reranks: bool = False
    sees: bool = False
    """Whether it takes pictures."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def jobs(self) -> int:
        """What to scale workers on. Waiting jobs alone would fall to none just when there are enough.

        Batches fill idle time, so they keep one worker but ask for no more.
        """
        return self.waiting + self.running or min(self.batch_waiting + self.batch_running, 1)


@dataclass(frozen=True)
class Status:
    """What `llamarelay status --json` prints and GET /status returns."""

    models: list[ModelStatus]


async def announce(scripts: Scripts, models: list[str], pod: str = "") -> None:
    """Keep models known though they may have no worker, and renew a pod's registration."""
    await scripts.run("announce", pod, *models)


async def read_fleet(scripts: Scripts) -> list[ModelStatus]:
    return [_model(row) for row in sorted(await scripts.run("fleet"))]


def _model(row: list[Any]) -> ModelStatus:
    name, created, context, embeds, reranks, *jobs, workers, loadable, sees = row
    waiting, running, batch_waiting, batch_running = jobs
    return ModelStatus(
        name=name.decode(),
        created=int(created),
        context=int(context) or None,
        embeds=embeds == b"1",
        reranks=embeds == reranks == b"1",
        waiting=waiting,
        running=running,
        batch_waiting=batch_waiting,
        batch_running=batch_running,
        workers=_workers(workers),
        loadable=bool(loadable),
        sees=bool(sees),
    )


def _workers(rows: list[list[bytes]]) -> list[WorkerStatus]:
    return [
        WorkerStatus(
            id_.decode(), int(slots), int(busy), open_ != b"1", WorkerStats.model_validate_json(stats)
        )
        for id_, slots, busy, open_, stats in sorted(rows)
    ]
