"""Which of the options of `serve` each of its workers gets."""

from dataclasses import dataclass, replace
from typing import Any

from shared.errors import StartupError
from shared.settings import WorkerSettings
from worker.llama.resources import usable_memory
from worker.llama.sizing import Shape, plan_capacity
from worker.models import ModelFile, gguf_file, model_name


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
    workers = [Worker(name, file, settings).with_(name=name) for name, file in files.items()]
    if len(workers) == 1:
        return workers
    facts = {name: gguf_file.facts(file.path) for name, file in files.items()}
    chats = sum(not each.embeds for each in facts.values())
    if (settings.chat_template or settings.family) and chats != 1:
        raise StartupError(f"--chat-template and --family are for one chat model, and there are {chats}.")
    # A lone worker's KV pool takes up to a third of the memory that its weights leave. Several share a third.
    spare = usable_memory() - sum(each.weight_bytes for each in facts.values())
    budget = spare // 3 // max(chats, 1)
    return [
        worker.with_(kv_tokens=None, chat_template=None, family=None)
        if facts[worker.name].embeds
        else _within(budget, worker, facts[worker.name])
        for worker in workers
    ]


def _within(budget_bytes: int, worker: Worker, facts: gguf_file.Facts) -> Worker:
    # On a GPU, leave the sizes unset: only then does the worker try smaller ones until they fit.
    if not facts.context or not facts.kv_bytes_per_token or _uses_gpu(worker.settings):
        return worker
    shape = Shape(facts.context, facts.kv_bytes_per_token, on_gpu=False)
    try:
        capacity = plan_capacity(worker.settings, shape, budget_bytes)
    except StartupError as error:
        raise StartupError(f"{worker.name}: {error}") from None
    return worker.with_(context=capacity.context, kv_tokens=capacity.kv_tokens)


def _uses_gpu(settings: WorkerSettings) -> bool:
    import llama_cpp

    return settings.gpu_layers != 0 and bool(llama_cpp.llama_supports_gpu_offload())
