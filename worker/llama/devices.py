"""The devices that llama.cpp can compute on: this machine's GPUs, and those that others lend."""

import platform
from collections.abc import Sequence

from shared.errors import StartupError
from shared.settings import WorkerSettings
from worker.llama import ggml, rpc
from worker.llama.resources import usable_memory
from worker.plan.facts import Device, Machine

_NO_DEVICE = ("none", "cpu")
_pointers: dict[str, int] = {}


def survey(settings: WorkerSettings) -> Machine:
    """The memory that is free now, on the host and on the devices that a worker would use."""
    if settings.gpu_layers == 0 and not settings.rpc:
        return Machine(usable_memory())  # Asking a GPU for its free memory would take some of it.
    return Machine(usable_memory(), tuple(choose(find_devices(settings), settings.device)))


def find_devices(settings: WorkerSettings) -> list[Device]:
    """Lent ones come first, so that the output layer is local and no logits cross the network."""
    lent = [
        _describe(pointer, properties, endpoint)
        for endpoint in dict.fromkeys(settings.rpc)
        for pointer, properties in rpc.connect(endpoint, settings.rpc_timeout)
    ]
    return lent + local_devices()


def local_devices() -> list[Device]:
    found: dict[bytes, Device] = {}
    for name, backend in ggml.backends().items():
        for pointer in ggml.devices_of(backend) if name != "RPC" else ():
            properties = ggml.properties(pointer)
            if properties.type in (ggml.GPU, ggml.INTEGRATED_GPU):
                # Two backends may see the same card, and the first is the faster.
                found.setdefault(properties.bus_id or properties.name, _describe(pointer, properties))
    return list(found.values())


def choose(devices: Sequence[Device], wanted: Sequence[str]) -> list[Device]:
    """Those named by --device, in that order. Otherwise all, but no integrated GPU beside a card."""
    if not wanted:
        has_card = any(not (each.endpoint or each.shares_host_memory) for each in devices)
        return [each for each in devices if not (has_card and each.shares_host_memory)]
    by_name = {each.name.lower(): each for each in devices}
    names = [name for name in wanted if name.lower() not in _NO_DEVICE]
    if unknown := [name for name in names if name.lower() not in by_name]:
        known = ", ".join([*(each.name for each in devices), "none"])
        raise StartupError(
            f"--device {unknown[0]} is not one of: {known}. `llamarelay doctor` says why a GPU is missing."
        )
    return [by_name[name] for name in dict.fromkeys(map(str.lower, names))]


def pointer_of(device: Device) -> int:
    return _pointers[device.name]


def _describe(pointer: int, properties: ggml.Properties, endpoint: str | None = None) -> Device:
    name = properties.name.decode()
    _pointers[name] = pointer
    is_apple_silicon = (platform.system(), platform.machine()) == ("Darwin", "arm64")
    # A device that reports no memory at all has none of its own.
    is_shared = not endpoint and (
        properties.type == ggml.INTEGRATED_GPU or is_apple_silicon or not properties.total
    )
    return Device(
        name,
        free_bytes=properties.free if properties.total else usable_memory(),
        total_bytes=properties.total or usable_memory(),
        description=properties.description.decode(errors="replace"),
        shares_host_memory=is_shared,
        endpoint=endpoint,
    )
