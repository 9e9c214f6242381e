"""Read safetensors a few rows at a time. The library's own loader has no bfloat16 without torch."""

import json
from dataclasses import dataclass
from math import prod
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from shared.errors import StartupError
from worker.models.convert.settings import read_json

DTYPES = {"F32": "<f4", "F16": "<f2", "BF16": "<u2"}


@dataclass(frozen=True)
class Tensor:
    path: Path
    offset: int
    dtype: str
    shape: tuple[int, ...]

    def rows(self, start: int, stop: int) -> NDArray[np.float32]:
        dtype, width = np.dtype(DTYPES[self.dtype]), prod(self.shape[1:])
        offset = self.offset + start * width * dtype.itemsize
        raw = np.fromfile(self.path, dtype, (stop - start) * width, offset=offset).reshape(
            -1, *self.shape[1:]
        )
        if self.dtype == "BF16":  # The upper half of a float32.
            raw = (raw.astype(np.uint32) << 16).view(np.float32)
        return raw.astype(np.float32, copy=False)


def file_names(folder: Path) -> list[str]:
    """The files that transformers would load; a repo may hold other copies of the weights."""
    path = folder / "model.safetensors.index.json"
    if not path.exists() or (folder / "model.safetensors").exists():
        return ["model.safetensors"]
    shards = read_json(path).get("weight_map")
    if (
        not shards
        or not isinstance(shards, dict)
        or any(Path(str(file)).name != file for file in shards.values())
    ):
        raise StartupError(f"{path} must have a weight_map that names files in its own folder.")
    return sorted(set(shards.values()))


def index(folder: Path) -> dict[str, Tensor]:
    return {
        name: tensor for file in file_names(folder) for name, tensor in _read_header(folder / file).items()
    }


def _read_header(path: Path) -> dict[str, Tensor]:
    if not path.is_file():
        raise StartupError(f"{path} is missing: it should hold weights of the model.")
    try:
        safe_open(path, "numpy")  # Checks the header against itself and the file's size.
    except SafetensorError as error:
        raise StartupError(f"{path} is cut short, damaged or a Git LFS pointer: {error}") from error
    with path.open("rb") as file:
        size = int.from_bytes(file.read(8), "little")
        header = json.loads(file.read(size))
    header.pop("__metadata__", None)
    return {
        name: Tensor(path, 8 + size + entry["data_offsets"][0], entry["dtype"], tuple(entry["shape"]))
        for name, entry in header.items()
    }
