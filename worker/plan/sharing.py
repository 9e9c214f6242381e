"""Several models on one machine."""

from dataclasses import replace

from shared.settings import WorkerSettings
from worker.plan.facts import Device, Facts, Machine
from worker.plan.fit import plan_memory

GPU_CONTEXT_BYTES = 500 * 10**6
"""What a card's driver takes for each process."""


def share_of(machine: Machine, models: dict[str, Facts], name: str, settings: WorkerSettings) -> Machine:
    """One chat model's part: room for its weights, and an even share of what all the weights leave."""
    left = [_left_of(device, machine, models, settings) for device in machine.devices]
    own, weights = models[name].weight_bytes, sum(each.weight_bytes for each in models.values())
    chats = sum(not each.pooling for each in models.values())

    def part_of(free: int) -> int:
        return own + (free - weights) // chats if free > weights else free * own // max(weights, 1)

    on_devices = sum(device.free_bytes for device in left) or 1
    devices = [
        replace(device, free_bytes=device.free_bytes * part_of(on_devices) // on_devices) for device in left
    ]
    return Machine(part_of(machine.host_bytes), tuple(devices))


def _left_of(device: Device, machine: Machine, models: dict[str, Facts], settings: WorkerSettings) -> Device:
    """A chat model fills its part, so what other workers need beside their weights is set aside first."""
    embedders = [plan_memory(each, machine, settings) for each in models.values() if each.pooling]
    usages = [share.usage for plan in embedders for share in plan.placement.shares if share.device == device]
    batches = sum(usage.kv_bytes + usage.compute_bytes for usage in usages)
    contexts = 0 if device.shares_host_memory else (len(models) - 1) * GPU_CONTEXT_BYTES
    return replace(device, free_bytes=max(device.free_bytes - batches - contexts, 0))
