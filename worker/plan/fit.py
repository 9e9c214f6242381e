"""Fits a model to a machine.

Where memory is short, these give way in turn: the spare pool, slots, experts and then layers, which move to
the host, and last the context. What the operator has set never does.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from shared.errors import StartupError
from shared.settings import WorkerSettings
from worker.engine.backend import Capacity
from worker.plan.capacity import (
    batch_tokens_on,
    embedding_capacity,
    embedding_sizes,
    generation_capacity,
    generation_sizes,
)
from worker.plan.costs import CELL_PADDING, Sizes, kv_bytes_per_token
from worker.plan.facts import Device, Facts, Machine
from worker.plan.placement import Placement, Placer, Spill
from worker.pooling import backend as embedding

_MB = 10**6
# A GPU takes scratch memory and loads kernels only when it first needs them, and CUDA aborts if it cannot.
_HEADROOM_BYTES = 1 << 30
_USUAL_CONTEXT = 32768
"""Layers move to the host for a context of up to this. A longer one has only memory that is left over."""
_LEAST_CONTEXT = 2048
_FEW_SLOTS = 4
"""Slots give way down to this before the host gets any work."""
_RAM_SHARE = 3
"""KV memory takes a third of the RAM that the weights leave. The prompt cache and others need some."""
# In RAM, a pool beyond one context is only a cache and headroom. llama.cpp fills all of it at the start.
_SPARE_TOKENS_PER_SLOT = 1024
_SPARE_BYTES = 2 << 30
_SMALLER_PLANS = 3


@dataclass(frozen=True)
class Plan:
    capacity: Capacity | embedding.Capacity
    placement: Placement
    spare_host_bytes: int
    """The RAM that is left once the model is loaded. Below zero, weights are paged in again and again."""
    has_headroom: bool = True


def plan_memory(facts: Facts, machine: Machine, settings: WorkerSettings) -> Plan:
    """Raises StartupError if what the operator has set cannot be kept."""
    if settings.gpu_layers == 0:
        machine = replace(machine, devices=())
    if not facts.pooling:
        _check(facts, settings)
    for has_headroom in (True, False):
        budgets = {device: _budget(device, settings, has_headroom) for device in machine.devices}
        search = _Search(facts, machine.host_bytes, budgets, settings)
        if found := search.for_embedding() if facts.pooling else search.for_generation():
            capacity, placement = found
            if machine.devices and not placement.shares:  # Batches are smaller without a device.
                return plan_memory(facts, replace(machine, devices=()), settings)
            return Plan(capacity, placement, machine.host_bytes - placement.in_ram.total_bytes, has_headroom)
    room = ", ".join(f"{device.name} has {budget // _MB} MB" for device, budget in budgets.items())
    raise StartupError(
        f"--gpu-layers {settings.gpu_layers} does not fit: {room}. Leave it out, and the layers that do not "
        "fit go to the CPU. Or lower it, --context, --kv-tokens or --slots."
    )


def shrinking_plans(facts: Facts, machine: Machine, settings: WorkerSettings) -> Iterator[Plan]:
    """The plan, and then ever smaller ones, for a machine that turns out to hold less than it said."""
    plan = plan_memory(facts, machine, settings)
    yield plan
    for _ in range(_SMALLER_PLANS):
        used = {share.device.name: share.usage.total_bytes for share in plan.placement.shares}
        devices = [replace(each, free_bytes=used.get(each.name, 0) * 9 // 10) for each in machine.devices]
        in_ram = plan.placement.in_ram
        # While a device is in use, it is the likelier to be short, and the host must take what it gives up.
        host_bytes = machine.host_bytes if used else in_ram.weight_bytes + _RAM_SHARE * in_ram.kv_bytes // 2
        machine = Machine(host_bytes, tuple(devices))
        try:
            smaller = plan_memory(facts, machine, settings)
        except StartupError:
            return
        if _bytes_by_place(smaller) == _bytes_by_place(plan):
            return
        plan = smaller
        yield plan


def _bytes_by_place(plan: Plan) -> list[int]:
    return [plan.placement.host.total_bytes, *(share.usage.total_bytes for share in plan.placement.shares)]


def _check(facts: Facts, settings: WorkerSettings) -> None:
    if settings.context and settings.context > facts.trained_context:
        raise StartupError(
            f"--context {settings.context} is more than the {facts.trained_context} tokens of this model"
        )
    if settings.context and settings.kv_tokens and settings.kv_tokens < settings.context:
        raise StartupError(
            f"--kv-tokens {settings.kv_tokens} must hold one --context of {settings.context} tokens"
        )


def _budget(device: Device, settings: WorkerSettings, has_headroom: bool) -> int:
    available = device.free_bytes
    if settings.gpu_memory_mb is not None:
        available = min(available, int(settings.gpu_memory_mb * _MB))
    return available - min(_HEADROOM_BYTES, available // 8) if has_headroom else available


class _Search:
    def __init__(
        self, facts: Facts, host_bytes: int, budgets: dict[Device, int], settings: WorkerSettings
    ) -> None:
        self._facts, self._host_bytes, self._budgets, self._settings = facts, host_bytes, budgets, settings
        self._placer = Placer(facts, budgets, settings)
        self._batch_tokens = batch_tokens_on(list(budgets))

    def for_embedding(self) -> tuple[embedding.Capacity, Placement] | None:
        capacity = embedding_capacity(
            self._facts, self._settings, on_gpu=bool(self._budgets), can_split=self._facts.is_causal
        )
        sizes = embedding_sizes(capacity)
        found = self._placer.least_spill(sizes)
        placement = found and self._placer.balanced(sizes, found.spill)
        return (capacity, placement) if placement else None

    def for_generation(self) -> tuple[Capacity, Placement] | None:
        """Finds the least spill for one context and a few slots. What is left then buys more of both."""
        settings, pools = self._settings, self._needed_pools()
        slots = self._needed_slots(pools[-1])
        pool = _largest(pools, lambda pool: self._fits(pool, slots))
        if "slots" not in settings.model_fields_set and self._facts.has_local_state:
            slots = _largest(range(1, slots + 1), lambda slots: self._fits(pool, slots))
        found = self._placer.least_spill(self._sizes(pool, slots))
        if found is None:
            return None
        spill = found.spill
        slots = _largest(range(slots, settings.slots + 1), lambda slots: self._fits(pool, slots, spill))
        pools = _steps(pool, settings.kv_tokens or self._ample_pool(found, slots))
        pool = _largest(pools, lambda pool: self._fits(pool, slots, spill))
        longest = self._facts.trained_context if _has_own_memory(found) else self._usual_context()
        capacity = self._capacity(settings.context or min(longest, pool), pool, slots)
        placement = self._placer.balanced(self._sizes(pool, slots), spill)
        return (capacity, placement) if placement else None

    def _needed_pools(self) -> Sequence[int]:
        """The sizes that a pool for one context may have."""
        if given := self._settings.kv_tokens or self._settings.context:
            return [given]
        return _steps(min(_LEAST_CONTEXT, self._usual_context()), self._usual_context())

    def _needed_slots(self, pool: int) -> int:
        """A few, and as many more as cost next to nothing."""
        wanted = self._settings.slots
        if "slots" in self._settings.model_fields_set or not self._facts.has_local_state:
            return wanted
        on_host = Placer(self._facts, {}, self._settings)

        def kv_bytes(slots: int) -> int:
            placement = on_host.least_spill(self._sizes(pool, slots))
            return placement.host.kv_bytes if placement else 0

        few = min(_FEW_SLOTS, wanted)
        limit = kv_bytes(few) + (sum(self._budgets.values()) or self._host_bytes // _RAM_SHARE) // 32
        return _largest(range(few, wanted + 1), lambda slots: kv_bytes(slots) <= limit)

    def _ample_pool(self, placement: Placement, slots: int) -> int:
        if _has_own_memory(placement):
            return slots * (self._settings.context or self._facts.trained_context)
        token_bytes = kv_bytes_per_token(self._facts, self._settings.kv_type) or 1
        return min(slots * _SPARE_TOKENS_PER_SLOT, _SPARE_BYTES // token_bytes) // CELL_PADDING * CELL_PADDING

    def _fits(self, pool: int, slots: int, spill: Spill | None = None) -> bool:
        sizes = self._sizes(pool, slots)
        placement = self._placer.place(sizes, spill) if spill else self._placer.least_spill(sizes)
        if placement is None:
            return False
        in_ram = placement.in_ram
        # A GPU that shares the RAM has a limit of its own, which already leaves the system its part.
        thirds = 2 if any(device.shares_host_memory for device in placement.devices) else 1
        return _RAM_SHARE * in_ram.kv_bytes <= thirds * max(self._host_bytes - in_ram.weight_bytes, 0)

    def _usual_context(self) -> int:
        return min(self._facts.trained_context, _USUAL_CONTEXT)

    def _capacity(self, context: int, pool: int, slots: int) -> Capacity:
        return generation_capacity(
            self._facts, context=context, kv_tokens=pool, slots=slots, batch_tokens=self._batch_tokens
        )

    def _sizes(self, pool: int, slots: int) -> Sizes:
        return generation_sizes(self._capacity(pool, pool, slots), self._settings.kv_type)


def _has_own_memory(placement: Placement) -> bool:
    """Whether the pool lies wholly in memory that nothing else has a use for."""
    return not placement.spill.layers and not any(each.shares_host_memory for each in placement.devices)


def _steps(least: int, most: int) -> Sequence[int]:
    if most <= least:
        return [least]
    return [least, *range((least // CELL_PADDING + 1) * CELL_PADDING, most, CELL_PADDING), most]


def _largest(sizes: Sequence[int], fits: Callable[[int], bool]) -> int:
    """The largest that fits, or else the smallest."""
    return sizes[max(bisect_left(sizes, True, key=lambda size: not fits(size)) - 1, 0)]
