"""The prompt cache's defaults under `serve`, whose workers share one machine."""

from cli.serve.memory_plan import Worker
from shared.settings import WorkerSettings
from worker.llama.resources import usable_memory
from worker.loading.prompt_cache import default_ram_bytes, folder_of
from worker.models.projector import facts_with_projector
from worker.plan.costs import kv_bytes_per_token

_MB = 10**6


def share_ram(workers: list[Worker]) -> list[Worker]:
    """Divide one default among the chat models. Each would otherwise count the same free memory."""
    if len(workers) == 1 or workers[0].settings.cache_ram_mb is not None:
        return workers
    facts = {worker.name: facts_with_projector(worker.file, worker.settings) for worker in workers}
    chats = [worker for worker in workers if not facts[worker.name].pooling]
    if len(chats) < 2:
        return workers
    weights = sum(each.weight_bytes for each in facts.values())
    pools = sum(
        (chat.settings.kv_tokens or 0) * kv_bytes_per_token(facts[chat.name], chat.settings.kv_type)
        for chat in chats
    )
    share_mb = default_ram_bytes(usable_memory() - weights - pools) // len(chats) // _MB
    return [worker.with_(cache_ram_mb=share_mb) if worker in chats else worker for worker in workers]


def describe_disk_tier(settings: WorkerSettings) -> str | None:
    folder, limit_mb = folder_of(settings), settings.cache_disk_mb
    if folder is None:
        return None
    if limit_mb is None:
        limit = "a quarter of the free space"
    else:
        limit = f"{limit_mb / 1000:.1f} GB" if limit_mb >= 1000 else f"{limit_mb:g} MB"
    return f"Prompts are cached in {folder}, up to {limit}. --cache-disk-mb 0 turns that off."
