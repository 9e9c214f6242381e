"""Where a draft model goes. It is small and of a fixed size, so it is placed first."""

from dataclasses import replace

from shared.settings import WorkerSettings
from worker.engine.drafting.model import CONTEXT, SEQUENCES
from worker.plan.facts import Device, Facts, Machine
from worker.plan.fit import Plan, plan_memory

_MB = 10**6
_DEVICE_SHARE = 4
"""It may take one part in so many of a device. The large model's layers gain more from the rest."""


def plan_draft(facts: Facts, machine: Machine, settings: WorkerSettings) -> Plan:
    """Whole on the roomiest local device, or else on the host. It takes many steps, so it is never split."""
    context = min(CONTEXT, facts.trained_context)
    slots = SEQUENCES * (2 if facts.is_recurrent else 1)
    sizes = {"context": context, "kv_tokens": context * SEQUENCES, "slots": slots}
    own = settings.model_copy(update=sizes | {"gpu_layers": None, "tensor_split": [], "cpu_moe": False})
    local = [_capped(device, settings) for device in machine.devices if not device.endpoint]
    if local and settings.gpu_layers != 0:
        device = max(local, key=lambda device: device.free_bytes)
        plan = plan_memory(facts, replace(machine, devices=(device,)), own)
        is_whole = not plan.placement.spill.layers and not plan.placement.spill.expert_layers
        if is_whole and plan.placement.shares[0].usage.total_bytes * _DEVICE_SHARE <= device.free_bytes:
            return plan
    return plan_memory(facts, replace(machine, devices=()), own)


def left_by(draft: Plan, machine: Machine, settings: WorkerSettings) -> Machine:
    """What the large model can plan with."""
    taken = {share.device.name: share.usage.total_bytes for share in draft.placement.shares}
    devices = [
        replace(device, free_bytes=_capped(device, settings).free_bytes - taken.get(device.name, 0))
        for device in machine.devices
    ]
    return Machine(machine.host_bytes - draft.placement.in_ram.total_bytes, tuple(devices))


def _capped(device: Device, settings: WorkerSettings) -> Device:
    """--gpu-memory-mb is for both models together."""
    if settings.gpu_memory_mb is None:
        return device
    return replace(device, free_bytes=min(device.free_bytes, int(settings.gpu_memory_mb * _MB)))
