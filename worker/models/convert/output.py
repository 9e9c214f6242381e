"""Quantize tensors into a GGUF, in pieces, so that memory does not grow with the model."""

import sys
from collections.abc import Iterator
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from gguf import (
    GGML_QUANT_SIZES,
    GGML_QUANT_VERSION,
    GGMLQuantizationType,
    GGUFWriter,
    LlamaFileType,
    quantize,
)
from numpy.typing import NDArray
from rich.console import Console
from rich.progress import Progress

from shared.errors import StartupError
from worker.models import cache
from worker.models.convert.settings import Unsupported
from worker.models.convert.weights import DTYPES, Tensor

_PIECE_WEIGHTS = 1 << 20


@dataclass(frozen=True)
class Slot:
    """One tensor that the GGUF needs."""

    name: str
    source: str
    shape: tuple[int, ...]
    row_order: tuple[int, ...] = (0,)  # Applied to each run of that many rows.
    exact: bool = False  # Stays F32, since llama.cpp adds the tensor to activations unconverted.

    def type(self, wanted: GGMLQuantizationType) -> GGMLQuantizationType:
        if self.exact or len(self.shape) == 1:
            return GGMLQuantizationType.F32
        return GGMLQuantizationType.F16 if self.shape[-1] % 32 else wanted

    def size(self, wanted: GGMLQuantizationType) -> int:
        block, block_bytes = GGML_QUANT_SIZES[self.type(wanted)]
        return prod(self.shape) // block * block_bytes


def with_bias(name: str, source: str, *shape: int, exact: bool = False) -> list[Slot]:
    return [
        Slot(f"{name}.weight", f"{source}.weight", shape, exact=exact),
        Slot(f"{name}.bias", f"{source}.bias", shape[:1]),
    ]


@dataclass(frozen=True)
class Layout:
    slots: list[Slot]
    unused: tuple[str, ...]  # Endings of the names of source tensors that may be left behind.
    elsewhere: tuple[str, ...] = ()  # Beginnings of the names of those that go into another file.


def write(
    writer: GGUFWriter, layout: Layout, tensors: dict[str, Tensor], path: Path, name: str, quant: str
) -> None:
    """`quant` is F16 or Q8_0."""
    wanted = GGMLQuantizationType[quant]
    _check(layout, tensors)
    total = sum(slot.size(wanted) for slot in layout.slots)
    cache.require_space(path.parent, total, name)
    _write_header(writer, layout.slots, wanted, path)
    print(f"Converting {name} to {quant} ({total / 1e9:.2f} GB)", file=sys.stderr)
    console = Console(file=sys.stderr)
    with path.open("ab") as file, Progress(console=console, disable=not console.is_terminal) as progress:
        task = progress.add_task("", total=total)
        for slot in layout.slots:
            writer.write_padding(file, file.tell())
            for piece in _pieces(slot, tensors[slot.source], wanted):
                progress.advance(task, file.write(piece.tobytes()))
        writer.write_padding(file, file.tell())


def _check(layout: Layout, tensors: dict[str, Tensor]) -> None:
    for slot in layout.slots:
        if slot.source not in tensors:
            raise Unsupported(f"its weights lack {slot.source}")
        if (dtype := tensors[slot.source].dtype) not in DTYPES:
            raise Unsupported(f"its tensor {slot.source} is {dtype}, and only {', '.join(DTYPES)} convert")
        if (shape := tensors[slot.source].shape) != slot.shape:
            raise Unsupported(f"{slot.source} has the shape {shape}, where config.json implies {slot.shape}")
    for name in sorted(tensors.keys() - {slot.source for slot in layout.slots}):
        if not name.endswith(layout.unused) and not name.startswith(layout.elsewhere):
            raise Unsupported(f"its tensor {name} has no place in the model that config.json describes")


def _write_header(writer: GGUFWriter, slots: list[Slot], wanted: GGMLQuantizationType, path: Path) -> None:
    writer.add_file_type(LlamaFileType[f"MOSTLY_{wanted.name}"])
    writer.add_quantization_version(GGML_QUANT_VERSION)
    for slot in slots:
        writer.add_tensor_info(
            slot.name, slot.shape, np.dtype(np.float32), slot.size(wanted), slot.type(wanted)
        )
    try:
        writer.write_header_to_file(path)
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
    finally:
        writer.close()


def _pieces(slot: Slot, tensor: Tensor, wanted: GGMLQuantizationType) -> Iterator[NDArray[Any]]:
    run = len(slot.row_order)
    step = run * max(1, _PIECE_WEIGHTS // (run * prod(slot.shape[1:])))
    for start in range(0, slot.shape[0], step):
        rows = tensor.rows(start, min(start + step, slot.shape[0]))
        if not np.isfinite(rows).all():
            raise StartupError(f"{tensor.path} is damaged: {slot.source} holds NaN or infinity.")
        if run > 1:
            rows = rows.reshape(-1, run, *slot.shape[1:])[:, slot.row_order].reshape(rows.shape)
        yield quantize(rows, slot.type(wanted))
