"""Which models are known, and how their workers and queues stand."""

from dataclasses import dataclass

from pydantic import computed_field

from shared.scripts import Scripts
from shared.stats import WorkerStats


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
    waiting: int
    running: int
    workers: list[WorkerStatus]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def jobs(self) -> int:
        """What to scale workers on. Waiting jobs alone would fall to none just when there are enough."""
        return self.waiting + self.running


@dataclass(frozen=True)
class Status:
    """What `llamarelay status --json` prints and GET /status returns."""

    models: list[ModelStatus]


async def read_fleet(scripts: Scripts) -> list[ModelStatus]:
    models = [
        ModelStatus(name.decode(), int(created), int(context) or None, waiting, running, _workers(workers))
        for name, created, context, waiting, running, workers in await scripts.run("fleet")
    ]
    return sorted(models, key=lambda model: model.name)


def _workers(rows: list[list[bytes]]) -> list[WorkerStatus]:
    return [
        WorkerStatus(
            id_.decode(), int(slots), int(busy), open_ != b"1", WorkerStats.model_validate_json(stats)
        )
        for id_, slots, busy, open_, stats in sorted(rows)
    ]
