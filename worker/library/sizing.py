"""How much memory a model will take, with its sizes fixed so that it takes the same at every load."""

from dataclasses import dataclass, replace
from typing import Any

from shared.protocol.offer import Card
from shared.settings import WorkerSettings
from worker.engine.backend import Capacity
from worker.library.config import ModelConfig
from worker.library.policy import Memory
from worker.llama.devices import choose
from worker.loading.draft_model import set_draft_aside, why_unlike, why_unsuited
from worker.loading.load import check_kind
from worker.loading.prompt_cache import default_ram_bytes, with_disk_tier
from worker.models import ModelFile, fetch
from worker.models.card import read_card
from worker.models.projector import facts_with_projector, naming_projector, projector_of
from worker.plan.facts import Facts, Machine
from worker.plan.fit import Plan, plan_memory
from worker.plan.header import read_facts
from worker.plan.sharing import GPU_CONTEXT_BYTES

_MB = 10**6
_PROCESS_BYTES = 250 * _MB
_USUAL_CONTEXT = 32768
_POOL_TOKENS_PER_SLOT = 1024
_CACHES = 4
"""A model's prompt cache in RAM is this part of what it would get alone."""
_ONLY_FOR_CHAT = {"kv_tokens", "chat_template", "family", "mmproj"}


@dataclass(frozen=True)
class Sized:
    file: ModelFile
    card: Card
    settings: WorkerSettings
    context: int
    memory: Memory


def budget_of(machine: Machine) -> Memory:
    """A tenth is left for what the plans do not foresee."""
    vram = sum(device.free_bytes for device in machine.devices if not device.shares_host_memory)
    return Memory(machine.host_bytes * 9 // 10, vram * 9 // 10)


def size_up(file: ModelFile, model: ModelConfig, machine: Machine) -> Sized:
    """`machine` is as it was with no model loaded."""
    facts = facts_with_projector(file, model.settings)
    check_kind(facts, model.name)
    settings = naming_projector(file, _suited(model, file, facts))
    card = read_card(file, projector_of(file, settings))
    if settings.rpc:  # Only the model's own process may ask the lent devices what they hold.
        return Sized(file, card, settings, settings.context or 0, Memory(_PROCESS_BYTES, 0))
    machine = replace(machine, devices=tuple(choose(list(machine.devices), settings.device)))
    draft, machine = set_draft_aside(facts, machine, settings)
    plan = plan_memory(facts, machine, settings)
    if isinstance(plan.capacity, Capacity):
        # Left to itself, a model would fill a GPU with its pool.
        context = settings.context or min(plan.capacity.context, _USUAL_CONTEXT)
        ample = max(context, plan.capacity.slots * _POOL_TOKENS_PER_SLOT)
        pool = settings.kv_tokens or min(plan.capacity.kv_tokens, ample)
        settings = settings.model_copy(update={"context": context, "kv_tokens": pool})
        plan = plan_memory(facts, machine, settings)
        if settings.cache_ram_mb is None:
            cache_mb = default_ram_bytes(plan.spare_host_bytes) // _CACHES // _MB
            settings = settings.model_copy(update={"cache_ram_mb": cache_mb})
    memory = _memory([plan, draft.plan] if draft else [plan], settings)
    return Sized(file, card, settings, plan.capacity.context, memory)


def _suited(model: ModelConfig, file: ModelFile, facts: Facts) -> WorkerSettings:
    """An option for all models gives way where it does not suit this one."""
    left_out = _ONLY_FOR_CHAT - model.own_options if facts.pooling else set()
    changes: dict[str, Any] = {"name": model.name, **dict.fromkeys(left_out)}
    settings = model.settings
    if settings.context and "context" not in model.own_options:
        changes["context"] = min(settings.context, facts.trained_context)
    if settings.draft_model and "draft_model" not in model.own_options:
        draft_file = fetch(settings.draft_model)
        draft = read_facts(draft_file.path)
        if (
            draft.weight_bytes >= facts.weight_bytes
            or why_unsuited(draft, facts)
            or why_unlike(draft_file, file)
        ):
            changes["draft_model"] = None
    if facts.pooling:
        changes["cache_ram_mb"] = 0
    return with_disk_tier(settings.model_copy(update=changes))


def _memory(plans: list[Plan], settings: WorkerSettings) -> Memory:
    shares = [
        share for plan in plans for share in plan.placement.shares if not share.device.shares_host_memory
    ]
    in_ram = sum(plan.placement.in_ram.total_bytes for plan in plans)
    cards = {share.device.name for share in shares}
    return Memory(
        in_ram + int((settings.cache_ram_mb or 0) * _MB) + _PROCESS_BYTES,
        sum(share.usage.total_bytes for share in shares) + len(cards) * GPU_CONTEXT_BYTES,
    )
