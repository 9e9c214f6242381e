"""Measures what a model's steps cost on this machine, once, and keeps the figures for later starts.

They decide the drafts. So with the same figures a seeded request also repeats after a restart.
"""

import contextlib
import hashlib
import math
import socket
from functools import partial
from pathlib import Path

from pydantic import PositiveFloat, PositiveInt, TypeAdapter, ValidationError

from worker.engine.drafting.costs import StepCosts, measure_steps, time_step
from worker.llama.context import Context
from worker.loading.starts import notes_folder
from worker.models import cache
from worker.plan.facts import Facts
from worker.plan.placement import Placement

_FOLDER = "step-costs-v1"
_TABLE = TypeAdapter(dict[PositiveInt, PositiveFloat])
_SAMPLE_SIZES = (1, 1, 4, 8)
# A step that is now this much faster than its kept figure shows that the machine was busy then.
_STALE = 1.3


def step_costs(context: Context, digest: str, facts: Facts, placement: Placement) -> StepCosts:
    """The context must be empty."""
    layers = [(share.device.description, share.layers) for share in placement.shares]
    setup = socket.gethostname(), digest, context.state_format, context.threads, layers, placement.spill
    path = notes_folder() / _FOLDER / hashlib.sha256(repr(setup).encode()).hexdigest()[:16]
    step = partial(time_step, context, vocabulary_size=facts.vocabulary_size)
    table = _read(path)
    if not table or any(table[size] > _STALE * step(size) for size in _SAMPLE_SIZES):
        largest = min(context.capacity.batch_tokens, context.capacity.context)
        measured = measure_steps(step, largest, on_gpu=bool(placement.shares))
        table = {size: min(seconds, table.get(size, seconds)) for size, seconds in measured.items()}
        with contextlib.suppress(OSError), cache.replacing(path) as partial_file:  # Or each start measures.
            partial_file.write_bytes(_TABLE.dump_json(table))
    return StepCosts(table, _doubling_depth(facts))


def _read(path: Path) -> dict[int, float]:
    try:
        table = _TABLE.validate_json(path.read_bytes())
    except (OSError, ValidationError):
        return {}
    return table if table.keys() >= set(_SAMPLE_SIZES) else {}


def _doubling_depth(facts: Facts) -> float:
    """Measuring this would take a long prompt.

    A layer's weights take about 24 * width**2 operations a token, and its attention 4 * width for each cell.
    On a CPU those run at about a sixth of the speed. On a GPU both are small beside a step's fixed cost.
    """
    attending = sum(bool(layer.kv_width) and not layer.has_window for layer in facts.layers)
    return facts.width * len(facts.layers) / attending if attending else math.inf
