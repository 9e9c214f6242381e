"""Puts a model and its context into memory: by the plan, or by a smaller one if that does not hold."""

import logging
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from shared.settings import WorkerSettings
from worker.engine.backend import Capacity
from worker.llama import rpc
from worker.llama.context import Context
from worker.llama.devices import pointer_of
from worker.llama.embedder import Embedder
from worker.llama.model import Model, OutOfMemory
from worker.llama.resources import usable_cores
from worker.llama.spinning import adaptive_spinning
from worker.loading.sight import open_sight
from worker.loading.starts import Starts
from worker.models import ModelFile
from worker.models.projector import projector_of
from worker.plan.advice import advise
from worker.plan.capacity import with_window
from worker.plan.facts import Facts, Machine
from worker.plan.fit import Plan, shrinking_plans
from worker.serving.sight import Sight

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Allocation:
    plan: Plan
    model: Model
    backend: Context | Embedder
    sight: Sight | None


@contextmanager
def allocate(
    file: ModelFile, facts: Facts, machine: Machine, settings: WorkerSettings
) -> Iterator[Allocation]:
    starts = Starts(f"{file.digest} {[device.description for device in machine.devices]}")
    projector = projector_of(file, settings) if facts.projector_bytes else None
    plans = list(shrinking_plans(facts, machine, settings))
    if starts.deaths and len(plans) > 1:
        logger.warning("the last start of this model died, so this one plans smaller")
        plans = plans[min(starts.deaths, len(plans) - 1) :]
    with adaptive_spinning(settings.threads or usable_cores()), ExitStack() as stack:
        for plan in plans:
            try:
                allocation = stack.enter_context(_by_plan(file, projector, plan, settings, starts))
                break
            except OutOfMemory as error:
                if plan is plans[-1]:
                    advice = "Lower --context, --kv-tokens, --slots or --gpu-layers"
                    raise OutOfMemory(f"{error}. {advice}") from None
                logger.warning("%s. Planning smaller", error)
        for note in advise(facts, machine, settings, allocation.plan):
            logger.warning("%s", note)
        yield allocation


@contextmanager
def _by_plan(
    file: ModelFile, projector: Path | None, plan: Plan, settings: WorkerSettings, starts: Starts
) -> Iterator[Allocation]:
    lent = [(each.endpoint, pointer_of(each)) for each in plan.placement.devices if each.endpoint]
    with ExitStack() as stack:
        watch = stack.enter_context(closing(rpc.Watch(lent, settings.rpc_timeout)))
        model = stack.enter_context(closing(Model(file.path, plan.placement)))
        with starts.attempt():
            backend: Context | Embedder
            if isinstance(plan.capacity, Capacity):
                # llama.cpp may know of a window that the plan could not tell from the header.
                backend = Context(model, settings, with_window(plan.capacity, model.window))
            else:
                backend = Embedder(model, settings)
            stack.callback(backend.close)
            began = time.monotonic()
            backend.warm_up()
            watch.tighten(time.monotonic() - began)
            sight = None
            if projector and isinstance(backend, Context):
                device = plan.placement.projector_device
                sight = stack.enter_context(open_sight(projector, model, backend, device, settings))
        yield Allocation(plan, model, backend, sight)
