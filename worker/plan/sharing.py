"""Several models on one machine."""

from dataclasses import replace

from worker.plan.facts import Facts, Machine


def share_of(machine: Machine, models: dict[str, Facts], name: str) -> Machine:
    """One chat model's part: room for its weights, and an even share of what all the weights leave."""
    own, weights = models[name].weight_bytes, sum(each.weight_bytes for each in models.values())
    chats = sum(not each.pooling for each in models.values())

    def part_of(free: int) -> int:
        return own + (free - weights) // chats if free > weights else free * own // max(weights, 1)

    on_devices = sum(device.free_bytes for device in machine.devices) or 1
    devices = [
        replace(device, free_bytes=device.free_bytes * part_of(on_devices) // on_devices)
        for device in machine.devices
    ]
    return Machine(part_of(machine.host_bytes), tuple(devices))
