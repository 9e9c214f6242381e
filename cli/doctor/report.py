"""Gathers the report, as the JSON that `--json` prints."""

from dataclasses import asdict

import llama_cpp

from cli.doctor.missing_gpu import Host, why_no_gpu
from shared.errors import StartupError
from shared.protocol.job import JsonObject
from shared.settings import WorkerSettings
from worker.engine.backend import Capacity
from worker.llama import ggml
from worker.llama.devices import choose, find_devices, local_devices
from worker.llama.resources import usable_cores, usable_memory
from worker.loading.draft_model import check_vocabulary, set_draft_aside
from worker.loading.load import check_kind, load_format
from worker.models import ModelFile, fetch
from worker.models.projector import facts_with_projector
from worker.plan.advice import advise
from worker.plan.costs import kv_bytes_per_token
from worker.plan.facts import Device, Facts, Machine
from worker.plan.fit import Plan, plan_memory


def examine(model: str | None, settings: WorkerSettings) -> JsonObject:
    """It goes on past a problem that would stop a worker, and lists that under `errors`."""
    backends = list(ggml.backends())
    report: JsonObject = {
        "version": 1,
        "build": {"llama_cpp_python": llama_cpp.__version__, "backends": backends},
        "host": {"free_bytes": usable_memory(), "threads": settings.threads or usable_cores()},
        **dict.fromkeys(("devices", "model", "plan", "format")),
        "notes": [],
        "errors": [],
    }
    found, used = local_devices(), list[Device]()
    try:
        found = find_devices(settings)
        used = [] if settings.gpu_layers == 0 else choose(found, settings.device)
    except StartupError as error:
        report["errors"].append(str(error))
    report["devices"] = [asdict(device) | {"used": device in used} for device in found]
    if not report["errors"] or not found:
        report["notes"] += _unused_gpus(found, used, backends, settings)
    if "RPC" not in backends:
        report["notes"].append("This build lacks RPC, which --rpc and `device` need. `make run` rebuilds it.")
    if model is not None:
        try:
            _examine_model(report, fetch(model), Machine(usable_memory(), tuple(used)), settings)
        except StartupError as error:
            report["errors"].append(str(error))
    return report


def _unused_gpus(
    found: list[Device], used: list[Device], backends: list[str], settings: WorkerSettings
) -> list[str]:
    if all(device.endpoint for device in found):
        return why_no_gpu(Host.here(), backends, ggml.start().errors)
    if settings.gpu_layers == 0:
        return ["No GPU is used, because of --gpu-layers 0."]
    reason = "--device leaves it out" if settings.device else "it is integrated. --device can name it"
    return [f"{device.name} is not used: {reason}." for device in found if device not in used]


def _examine_model(report: JsonObject, file: ModelFile, machine: Machine, settings: WorkerSettings) -> None:
    facts = facts_with_projector(file, settings)
    report["model"] = _model(file, facts, settings)
    check_kind(facts, report["model"]["name"])
    draft, machine = set_draft_aside(facts, machine, settings)
    if draft:
        check_vocabulary(draft.file, file)
        placement = draft.plan.placement
        usage = placement.shares[0].usage if placement.shares else placement.host
        place = placement.devices[0].name if placement.shares else "the CPU"
        report["notes"].append(f"The draft model takes another {usage.total_bytes // 10**6} MB, on {place}.")
    plan = plan_memory(facts, machine, settings)
    report["plan"] = _plan(plan)
    report["notes"] += advise(facts, machine, settings, plan)
    if not facts.pooling:
        report["format"] = _format(file, settings)


def _model(file: ModelFile, facts: Facts, settings: WorkerSettings) -> JsonObject:
    return {
        "name": settings.name or file.name,
        "path": str(file.path),
        "architecture": facts.architecture,
        "layers": len(facts.layers),
        "trained_context": facts.trained_context,
        "weight_bytes": facts.weight_bytes,
        "kv_type": settings.kv_type,
        "kv_bytes_per_token": kv_bytes_per_token(facts, settings.kv_type),
        "window": facts.window,
        "recurrent": facts.is_recurrent,
        "experts": facts.has_experts,
        "pooling": facts.pooling,
        "sees": facts.projector_bytes > 0,
    }


def _plan(plan: Plan) -> JsonObject:
    placement, capacity = plan.placement, plan.capacity
    return {
        "context": capacity.context,
        "kv_tokens": capacity.kv_tokens if isinstance(capacity, Capacity) else None,
        "slots": capacity.slots,
        "devices": [
            {"name": share.device.name, "layers": len(share.layers), **asdict(share.usage)}
            for share in placement.shares
        ],
        "host": {**asdict(placement.spill), **asdict(placement.host)},
        "spare_host_bytes": plan.spare_host_bytes,
    }


def _format(file: ModelFile, settings: WorkerSettings) -> JsonObject:
    with load_format(file, settings) as chat:
        return {
            "family": chat.family.name,
            "detected": settings.family is None,
            "template": str(settings.chat_template or "the model's"),
            "example_call": chat.example_call(),
        }
