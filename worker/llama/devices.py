"""The devices that llama.cpp can compute on: this machine's GPUs, and those that others lend."""

import multiprocessing
import platform
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor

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
    return Machine(usable_memory(), tuple(choose(find_devices(settings, settings.device), settings.device)))


def survey_in_subprocess(settings: WorkerSettings) -> Machine:
    """For a process that loads no model: asking a GPU for its free memory would take hundreds of MB of it."""
    if settings.gpu_layers == 0 or set(ggml.backends()) <= {"CPU", "BLAS", "RPC"}:
        return Machine(usable_memory())
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(survey, settings).result()


def find_devices(settings: WorkerSettings, wanted: Sequence[str] = ()) -> list[Device]:
    """Lent ones come first, so that the output layer is local and no logits cross the network."""
    lent = [
        _describe(pointer, properties, endpoint)
        for endpoint in rpc.distinct(settings.rpc)
        for pointer, properties in rpc.connect(endpoint, settings.rpc_timeout)
    ]
    return lent + local_devices(wanted)


def local_devices(wanted: Sequence[str] = ()) -> list[Device]:
    """A device that `wanted` leaves out gets only a name, as asking for its free memory takes some."""
    found: dict[bytes, Device] = {}
    for pointer in _local_gpus():
        name = ggml.device_name(pointer)
        if wanted and name.decode().lower() not in map(str.lower, wanted):
            found[name] = Device(name.decode(), free_bytes=0, total_bytes=0)
        else:
            properties = ggml.properties(pointer)
            # Two backends may see the same card, and the first is the faster.
            found.setdefault(properties.bus_id or name, _describe(pointer, properties))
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


def _local_gpus() -> list[int]:
    backends = [backend for name, backend in ggml.backends().items() if name != "RPC"]
    devices = [pointer for backend in backends for pointer in ggml.devices_of(backend)]
    return [pointer for pointer in devices if ggml.device_type(pointer) in (ggml.GPU, ggml.INTEGRATED_GPU)]


def _describe(pointer: int, properties: ggml.Properties, endpoint: str | None = None) -> Device:
    name = properties.name.decode()
    _pointers[name] = pointer
    is_apple_silicon = (platform.system(), platform.machine()) == ("Darwin", "arm64")
    is_shared = not endpoint and (properties.type == ggml.INTEGRATED_GPU or is_apple_silicon)
    return Device(
        name,
        free_bytes=properties.free,  # 0 of 0 if CUDA cannot open the card, as when others have filled it.
        total_bytes=properties.total,
        description=properties.description.decode(errors="replace"),
        shares_host_memory=is_shared,
        endpoint=endpoint,
    )
