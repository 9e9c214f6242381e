"""What an operator should know about a plan: where it gave way, and which option changes that."""

from shared.errors import StartupError
from shared.settings import WorkerSettings
from worker.plan.facts import Facts, Machine
from worker.plan.fit import Plan, plan_memory
from worker.plan.placement import Spill

_GPU_OPTIONS = ("gpu_layers", "gpu_memory_mb", "tensor_split")
_SHORTER_CONTEXTS = (16384, 8192, 4096)


def advise(facts: Facts, machine: Machine, settings: WorkerSettings, plan: Plan) -> list[str]:
    notes = []
    if not machine.devices and (given := [name for name in _GPU_OPTIONS if getattr(settings, name)]):
        notes.append(
            f"--{given[0].replace('_', '-')} has no effect, with no GPU in use. `llamarelay doctor` says why."
        )
    if settings.cpu_moe and not facts.has_experts:
        notes.append("--cpu-moe has no effect, as this model has no experts.")
    if machine.devices and settings.gpu_layers is None and (spill := _unasked_spill(facts, settings, plan)):
        notes.append(f"{spill} run on the CPU, for lack of GPU memory.{_way_out(facts, machine, settings)}")
    if not plan.has_headroom:
        notes.append(f"--gpu-layers {settings.gpu_layers} leaves no headroom: the GPU may run out of memory.")
    if plan.spare_host_bytes < 0:
        notes.append(
            f"The model needs {-plan.spare_host_bytes // 10**6} MB more RAM than is free, so it will be slow "
            "or be killed. Take a smaller quant, or add a machine with --rpc."
        )
    return notes


def _unasked_spill(facts: Facts, settings: WorkerSettings, plan: Plan) -> str | None:
    spill, count = plan.placement.spill, len(facts.layers)
    if spill.layers:
        return (
            f"{min(spill.layers, count)} of {count} layers{' and all experts' if facts.has_experts else ''}"
        )
    if spill.expert_layers and not settings.cpu_moe:
        return f"The experts of {spill.expert_layers} of {count} layers"
    return None


def _way_out(facts: Facts, machine: Machine, settings: WorkerSettings) -> str:
    """The smallest sacrifice that keeps the whole model on the GPU, if there is one."""
    if facts.pooling or settings.kv_tokens:
        return ""
    changes: list[dict[str, object]] = [{"kv_type": "q8_0"}] if settings.kv_type == "f16" else []
    changes += [{"context": context} for context in _SHORTER_CONTEXTS]
    for change in changes:
        try:
            spill = plan_memory(facts, machine, settings.model_copy(update=change)).placement.spill
        except StartupError:  # The model's context is shorter still.
            continue
        if spill == Spill():
            ((name, value),) = change.items()
            return f" With --{name.replace('_', '-')} {value}, all of the model fits."
    return ""
