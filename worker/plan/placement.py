"""Which layers go to which device, for a context of given sizes.

llama.cpp gives the first layers to the host, and a run of layers to each device in turn. It counts the output
as one more layer, the last, and so does this module.
"""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate, pairwise

from shared.errors import StartupError
from shared.settings import WorkerSettings
from worker.plan import costs
from worker.plan.costs import Sizes, Usage
from worker.plan.facts import Device, Facts, Layer

_FILLS = 4096


@dataclass(frozen=True)
class Spill:
    """What the host computes: the first `layers` whole, and the experts of the first `expert_layers`."""

    layers: int = 0
    expert_layers: int = 0


@dataclass(frozen=True)
class Share:
    device: Device
    layers: range
    usage: Usage


@dataclass(frozen=True)
class Placement:
    spill: Spill
    shares: tuple[Share, ...]
    """Of the devices that have any layer."""
    host: Usage

    @property
    def devices(self) -> list[Device]:
        return [share.device for share in self.shares]

    @property
    def projector_device(self) -> Device | None:
        """None for the host."""
        return next((device for device in self.devices[-1:] if not device.endpoint), None)

    @property
    def gpu_layers(self) -> int:
        return sum(len(share.layers) for share in self.shares)

    @property
    def in_ram(self) -> Usage:
        """The host's part, and that of the devices which have no memory of their own."""
        parts = [self.host, *(share.usage for share in self.shares if share.device.shares_host_memory)]
        return Usage(
            sum(part.weight_bytes for part in parts),
            sum(part.kv_bytes for part in parts),
            sum(part.compute_bytes for part in parts),
        )


class Placer:
    """Places a model within `budgets`, the bytes that each device may be given."""

    def __init__(self, facts: Facts, budgets: dict[Device, int], settings: WorkerSettings) -> None:
        if settings.tensor_split and budgets and len(settings.tensor_split) != len(budgets):
            raise StartupError(
                f"--tensor-split needs one number for each of {', '.join(each.name for each in budgets)}"
            )
        self._facts, self._budgets, self._settings = facts, budgets, settings
        self._layers = (*facts.layers, Layer(facts.output_bytes + facts.tied_bytes))

    def least_spill(self, sizes: Sizes) -> Placement | None:
        return next(filter(None, (self.place(sizes, spill) for spill in self._spills())), None)

    def place(self, sizes: Sizes, spill: Spill, fill: float = 1) -> Placement | None:
        """None if that would fill a device past the part `fill` of its budget."""
        runs = self._as_told(spill) if self._settings.tensor_split else self._filled(sizes, spill, fill)
        shares = [Share(each, run, self._usage(each, run, sizes, spill)) for each, run in runs.items() if run]
        if sum(map(len, runs.values())) < len(self._layers) - spill.layers:
            return None
        if any(share.usage.total_bytes > fill * self._budgets[share.device] for share in shares):
            return None
        return Placement(spill, tuple(shares), self._host_usage(sizes, spill, shares))

    def balanced(self, sizes: Sizes, spill: Spill) -> Placement | None:
        """Leaves the fullest device as much room as it can have."""
        step = bisect_left(
            range(_FILLS), True, key=lambda step: bool(self.place(sizes, spill, step / _FILLS))
        )
        return self.place(sizes, spill, step / _FILLS)

    def _spills(self) -> Iterator[Spill]:
        """From the fastest to the slowest. A token reads few of a layer's experts, but all of the rest."""
        count, with_experts = len(self._layers), len(self._facts.layers) if self._facts.has_experts else 0
        if not self._budgets:
            yield Spill(count)
            return
        gpu_layers = self._settings.gpu_layers
        on_host = 0 if gpu_layers is None else max(count - gpu_layers, 0)
        for expert_layers in range(with_experts if self._settings.cpu_moe else 0, with_experts + 1):
            yield Spill(on_host, expert_layers)
        if gpu_layers is None:
            yield from (Spill(layers, with_experts) for layers in range(1, count + 1))

    def _filled(self, sizes: Sizes, spill: Spill, fill: float) -> dict[Device, range]:
        """From the last device backwards, each takes all the layers that it can."""
        runs, end = [], len(self._layers)
        for device, budget in reversed(self._budgets.items()):
            start = spill.layers + bisect_left(
                [range(start, end) for start in range(spill.layers, end)],
                True,
                key=lambda run: self._usage(device, run, sizes, spill).total_bytes <= fill * budget,
            )
            runs.append((device, range(start, end)))
            end = start
        return dict(reversed(runs))

    def _as_told(self, spill: Spill) -> dict[Device, range]:
        split, count = self._settings.tensor_split, len(self._layers) - spill.layers
        ends = [spill.layers + round(count * part / sum(split)) for part in accumulate(split, initial=0)]
        return {device: range(*run) for device, run in zip(self._budgets, pairwise(ends), strict=False)}

    def _usage(self, device: Device, run: range, sizes: Sizes, spill: Spill) -> Usage:
        layers = self._layers[run.start : run.stop]
        spilled = self._layers[run.start : min(run.stop, spill.expert_layers)]
        compute = costs.dequantised_bytes(self._facts, sizes) + costs.compute_bytes(
            self._facts,
            sizes,
            has_output=run.stop == len(self._layers),
            is_pipelined=spill == Spill() and len(run) < len(self._layers),
        )
        if run.start == spill.layers:
            compute += self._visiting_bytes(spill)
        weights = sum(layer.weight_bytes for layer in layers) - sum(layer.expert_bytes for layer in spilled)
        return Usage(
            weights + self._projector_bytes(device, run),
            sum(costs.kv_bytes(self._facts, layer, sizes) for layer in layers),
            compute,
        )

    def _projector_bytes(self, device: Device, run: range) -> int:
        """A projector goes with the output, but not to a lent device: it computes in a thread of its own."""
        return self._facts.projector_bytes if run.stop == len(self._layers) and not device.endpoint else 0

    def _visiting_bytes(self, spill: Spill) -> int:
        """For a large batch, llama.cpp copies the host's weights to the first GPU, a part at a time."""
        if all(device.endpoint for device in self._budgets):
            return 0
        whole = [layer.weight_bytes for layer in self._layers[: spill.layers]]
        experts = [layer.expert_bytes for layer in self._layers[: spill.expert_layers]]
        return max(whole + experts, default=0)

    def _host_usage(self, sizes: Sizes, spill: Spill, shares: list[Share]) -> Usage:
        facts, is_alone = self._facts, spill.layers == len(self._layers)
        layers = facts.layers[: spill.layers]
        weights = facts.input_bytes + sum(layer.weight_bytes for layer in layers)
        weights += sum(layer.expert_bytes for layer in facts.layers[spill.layers : spill.expert_layers])
        if spill == Spill():
            compute = costs.input_bytes(facts, sizes, is_pipelined=len(shares) > 1)
        else:
            compute = costs.compute_bytes(facts, sizes, has_output=is_alone)
        weights += facts.output_bytes if is_alone else 0
        weights += facts.projector_bytes - sum(self._projector_bytes(s.device, s.layers) for s in shares)
        return Usage(
            weights,
            sum(costs.kv_bytes(facts, layer, sizes) for layer in layers),
            compute + costs.logits_bytes(facts, sizes),
        )
