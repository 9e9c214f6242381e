"""How many bytes llama.cpp allocates for a model, given the sizes of its context."""

from dataclasses import dataclass

from worker.plan.facts import Facts, Layer

CELL_PADDING = 256
# The quantised types store 32 numbers and a scale in each block.
_BYTES_PER_32 = {"f16": 64, "bf16": 64, "q8_0": 34, "q4_0": 18}
_F16, _F32, _I32 = 2, 4, 4
# When devices work as a pipeline, llama.cpp keeps this many copies of a graph's inputs.
_PIPELINE_COPIES = 4


@dataclass(frozen=True)
class Sizes:
    """The parameters of a llama.cpp context that its memory depends on."""

    cells: int
    sequences: int
    micro_batch: int
    outputs: int
    kv_type: str = "f16"


@dataclass(frozen=True)
class Usage:
    weight_bytes: int = 0
    kv_bytes: int = 0
    """The pool, the windows and the recurrent states."""
    compute_bytes: int = 0

    @property
    def total_bytes(self) -> int:
        return self.weight_bytes + self.kv_bytes + self.compute_bytes


def kv_bytes_per_token(facts: Facts, kv_type: str) -> int:
    """What one more cell of the pool costs. Windows and recurrent states are paid for by the sequence."""
    return sum(_cell_bytes(layer, kv_type) for layer in facts.layers if not layer.has_window)


def kv_bytes(facts: Facts, layer: Layer, sizes: Sizes) -> int:
    cells = _window_cells(facts, sizes) if layer.has_window else _padded(sizes.cells)
    return cells * _cell_bytes(layer, sizes.kv_type) + sizes.sequences * layer.state_bytes


def compute_bytes(facts: Facts, sizes: Sizes, *, has_output: bool, is_pipelined: bool = False) -> int:
    """The buffer for one micro-batch's activations, on each device. It assumes flash attention."""
    activations = _reserved_tokens(sizes) * (facts.activation_width + 4 * facts.width) * _F32
    logits = min(sizes.outputs, sizes.micro_batch) * facts.vocabulary_size * _F32 if has_output else 0
    return max(activations, logits) + input_bytes(facts, sizes, is_pipelined=is_pipelined)


def input_bytes(facts: Facts, sizes: Sizes, *, is_pipelined: bool) -> int:
    """What the host writes and each device copies: embeddings, masks, and each sequence's list of cells."""
    tokens = _reserved_tokens(sizes)
    cells = _padded(sizes.cells) + (_window_cells(facts, sizes) if facts.window else 0)
    attention = cells * (tokens * _F16 + sizes.sequences * _I32) if facts.has_attention else 0
    return (attention + tokens * facts.width * _F32) * (_PIPELINE_COPIES if is_pipelined else 1)


def logits_bytes(facts: Facts, sizes: Sizes) -> int:
    """The rows that a batch returns, on the host."""
    return sizes.outputs * facts.vocabulary_size * _F32


def dequantised_bytes(facts: Facts, sizes: Sizes) -> int:
    """To prefill on a pool of any other type, a GPU converts one layer of it at a time to F16."""
    if sizes.kv_type == "f16":
        return 0
    return _padded(sizes.cells) * max((layer.kv_width for layer in facts.layers), default=0) * _F16


def _reserved_tokens(sizes: Sizes) -> int:
    """llama.cpp sizes its buffers for a micro-batch that all sequences share evenly."""
    return _padded(sizes.micro_batch, sizes.sequences)


def _cell_bytes(layer: Layer, kv_type: str) -> int:
    return layer.kv_width * _BYTES_PER_32[kv_type] // 32


def _window_cells(facts: Facts, sizes: Sizes) -> int:
    return _padded(min(sizes.cells, facts.window * sizes.sequences + sizes.micro_batch))


def _padded(count: int, multiple: int = CELL_PADDING) -> int:
    return -(-count // multiple) * multiple
