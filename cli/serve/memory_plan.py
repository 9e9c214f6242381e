"""Which of the options of `serve` each of its workers gets."""

from dataclasses import dataclass, replace
from typing import Any

from shared.errors import StartupError
from shared.settings import WorkerSettings
from worker.engine.backend import Capacity
from worker.llama.devices import survey_in_subprocess
from worker.loading.draft_model import set_draft_aside
from worker.models import ModelFile, model_name
from worker.models.projector import NO_PROJECTOR, facts_with_projector, naming_projector
from worker.plan.facts import Facts, Machine
from worker.plan.fit import plan_memory
from worker.plan.sharing import share_of


@dataclass(frozen=True)
class Worker:
    name: str
    file: ModelFile
    settings: WorkerSettings

    def with_(self, **changes: Any) -> "Worker":
        return replace(self, settings=self.settings.model_copy(update=changes))


def names(models: list[str], first: str | None) -> list[str]:
    """The name of each model. It needs no download, so a clash is reported at once."""
    found = [model_name(model) for model in models]
    found[0] = first or found[0]
    if twice := [name for name in found if found.count(name) > 1]:
        raise StartupError(
            f"two models would be named {twice[0]!r}. --name gives the first one another name."
        )
    return found


def plan(files: dict[str, ModelFile], settings: WorkerSettings) -> list[Worker]:
    workers = [
        Worker(name, file, naming_projector(file, settings)).with_(name=name) for name, file in files.items()
    ]
    workers[1:] = [worker.with_(alias=[]) for worker in workers[1:]]
    if len(workers) == 1:
        return workers
    facts = {name: facts_with_projector(file, settings) for name, file in files.items()}
    chats = sum(not each.pooling for each in facts.values())
    if (settings.chat_template or settings.family) and chats != 1:
        raise StartupError(f"--chat-template and --family are for one chat model, and there are {chats}.")
    if settings.draft_model and chats != 1:
        raise StartupError(f"--draft-model is for one chat model, and there are {chats}. Use --config.")
    if settings.mmproj not in (None, NO_PROJECTOR) and chats != 1:
        raise StartupError(f"--mmproj FILE is for one chat model, and there are {chats}.")
    if settings.rpc:
        raise StartupError("--rpc is for one model, since a lent device serves one worker at a time.")
    machine = survey_in_subprocess(settings)
    return [
        worker.with_(kv_tokens=None, chat_template=None, family=None, draft_model=None, mmproj=None)
        if facts[worker.name].pooling
        else _sized(worker, facts, machine)
        for worker in workers
    ]


def _sized(worker: Worker, facts: dict[str, Facts], machine: Machine) -> Worker:
    """Left to itself, the first worker would take all the memory that its own weights leave."""
    try:
        share = share_of(machine, facts, worker.name, worker.settings)
        _, share = set_draft_aside(facts[worker.name], share, worker.settings)
        capacity = plan_memory(facts[worker.name], share, worker.settings).capacity
    except StartupError as error:
        raise StartupError(f"{worker.name}: {error}") from None
    assert isinstance(capacity, Capacity)
    return worker.with_(context=capacity.context, kv_tokens=capacity.kv_tokens)
