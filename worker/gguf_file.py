"""Check that a GGUF is whole, and name its weights with a digest.

The `gguf` package's reader takes seconds over a large vocabulary. This one skips through the header.
"""

import hashlib
import mmap
import re
import struct
from dataclasses import dataclass
from math import prod
from pathlib import Path, PurePosixPath
from typing import Any

from shared.errors import StartupError

_SPLIT = re.compile(r"(.*)-(\d{5})-of-(\d{5})(\.gguf)", re.IGNORECASE | re.DOTALL)
_SCALARS = dict(zip((0, 1, 2, 3, 4, 5, 6, 7, 10, 11, 12), "BbHhIif?Qqd", strict=True))
_STRING, _ARRAY = 8, 9
_SAMPLE_BYTES = 4096
_IS_A_PROJECTOR = "a vision projector (mmproj), not a language model"
MAX_LAYERS = 512  # The only arrays that we use have a number for each layer.


def stem(file: str) -> str:
    name = PurePosixPath(file).name
    split = _SPLIT.fullmatch(name)
    return split[1] if split else re.sub(r"(?i)\.gguf$", "", name)


def part_names(file: str) -> list[str]:
    """Every part of the model that `file` is, or is a part of."""
    split = _SPLIT.fullmatch(file)
    if not split or not int(split[3]):
        return [file]
    return [f"{split[1]}-{number:05}-of-{split[3]}{split[4]}" for number in range(1, int(split[3]) + 1)]


def first_part(path: Path) -> Path:
    return path.with_name(part_names(path.name)[0])


def digest(path: Path, *, is_projector: bool = False) -> str:
    """Hash each part's header and a sample of every tensor, so that fine-tunes of one base differ."""
    parts = [path.with_name(name) for name in part_names(path.name)]
    hasher = hashlib.sha256()
    for part in parts:
        if not part.exists():
            raise StartupError(f"{part} is missing: it is one of the model's {len(parts)} parts.")
        hasher.update(_hash_part(part, len(parts), is_projector))
    return hasher.hexdigest()[:32]


@dataclass(frozen=True)
class Tensor:
    name: str
    shape: tuple[int, ...]  # The innermost dimension first.
    size: int
    type: int = 0  # ggml's number for it.


@dataclass(frozen=True)
class Table:
    rows: memoryview  # Of bytes, with a row of the tensor in each.
    type: int


def contents(path: Path) -> tuple[dict[str, Any], list[Tensor]]:
    """The metadata and the tensors of a model that `digest` has already checked. Long arrays are None."""
    headers = []
    for name in part_names(path.name):
        part = path.with_name(name)
        with part.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            headers.append(_read_header(_Cursor(data)))
    values = {
        key.decode(errors="replace"): value.decode(errors="replace") if isinstance(value, bytes) else value
        for key, value in headers[0].values.items()
    }
    return values, [tensor for header in headers for _, tensor in header.tensors]


def tokens(path: Path) -> list[bytes]:
    """The vocabulary, as the file spells it, of a model that `digest` has already checked."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        cursor = _Cursor(data)
        _, value_count = cursor.number("Q"), cursor.number("Q")
        for _ in range(value_count):
            key, kind, start = cursor.string(), cursor.number("I"), cursor.at
            if key == b"tokenizer.ggml.tokens" and kind == _ARRAY and cursor.number("I") == _STRING:
                return [cursor.string() for _ in range(cursor.number("Q"))]
            cursor.at = start
            cursor.value(kind)
    return []


def tables(path: Path, names: set[str]) -> dict[str, Table]:
    """Those of these tensors that the model has, mapped into memory and still quantized."""
    found = {}
    for name in part_names(path.name):
        with path.with_name(name).open("rb") as file:
            data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        for start, tensor in _read_header(_Cursor(data)).tensors:
            if tensor.name in names:
                count = prod(tensor.shape[1:])
                rows = memoryview(data)[start : start + tensor.size].cast("B", (count, tensor.size // count))
                found[tensor.name] = Table(rows, tensor.type)
    return found


def _hash_part(path: Path, parts: int, is_projector: bool) -> bytes:
    _check_magic(path)
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        try:
            header = _read_header(_Cursor(data))
        except (struct.error, KeyError, OverflowError, ZeroDivisionError, RecursionError) as error:
            raise StartupError(f"{path} is cut short or damaged in its header. Download it again.") from error
        _check_whole(path, header, len(data), parts)
        if (header.values.get(b"general.architecture") == b"clip") != is_projector:
            what = "not a vision projector (mmproj)" if is_projector else _IS_A_PROJECTOR
            raise StartupError(f"{path} is {what}.")
        hasher = hashlib.sha256(data[: header.size])
        for start, tensor in header.tensors:
            middle = start + tensor.size // 2
            file.seek(max(start, middle - _SAMPLE_BYTES // 2))
            hasher.update(file.read(min(_SAMPLE_BYTES, tensor.size)))
        return hasher.digest()


def _check_magic(path: Path) -> None:
    if not path.is_file():
        raise StartupError(f"{path} is not a regular file.")
    with path.open("rb") as file:
        start = file.read(32)
    if start.startswith(b"version https://git-lfs"):
        raise StartupError(f"{path} is a Git LFS pointer, not the model. Run `git lfs pull`.")
    if not start.startswith(b"GGUF"):
        hint = " For safetensors, name the folder." if path.suffix == ".safetensors" else ""
        raise StartupError(f"{path} is not a GGUF file.{hint}")
    if len(start) >= 8 and (version := int.from_bytes(start[4:8], "little")) not in (2, 3):
        raise StartupError(f"{path} has GGUF version {version}, which llama.cpp cannot read.")


@dataclass(frozen=True)
class _Header:
    size: int
    values: dict[bytes, object]
    tensors: list[tuple[int, Tensor]]  # Each with where it starts in the file.


def _check_whole(path: Path, header: _Header, size: int, parts: int) -> None:
    needed = max((start + tensor.size for start, tensor in header.tensors), default=0)
    if size < needed:
        raise StartupError(f"{path} is cut short: it has {size:,} of {needed:,} bytes. Download it again.")
    if (count := header.values.get(b"split.count") or 1) != parts:
        raise StartupError(
            f"{path} says that its model has {count} part(s), but its name says {parts}. "
            "Parts must keep names like model-00001-of-00003.gguf."
        )
    if parts == 1 and not header.tensors:
        raise StartupError(f"{path} holds no weights.")
    if (kind := header.values.get(b"general.type")) in (b"adapter", b"imatrix"):
        raise StartupError(f"{path} is an {'adapter' if kind == b'adapter' else 'imatrix'}, not a model.")


class _Cursor:
    def __init__(self, data: mmap.mmap) -> None:
        self.data = data
        self.at = 8  # Past the magic and the version.

    def number(self, code: str) -> int:
        value: int = struct.unpack_from("<" + code, self.data, self.at)[0]
        self.at += struct.calcsize("<" + code)
        return value

    def string(self) -> bytes:
        size = self.number("Q")
        start, self.at = self.at, self.at + size
        return self.data[start : start + min(size, 256)]  # No string that we use is longer.

    def value(self, kind: int) -> object:
        if kind == _STRING:
            return self.string()
        if kind != _ARRAY:
            return self.number(_SCALARS[kind])
        kind, count = self.number("I"), self.number("Q")
        if kind != _STRING:
            start, self.at = self.at, self.at + count * struct.calcsize("<" + _SCALARS[kind])
            is_short = count <= MAX_LAYERS
            return struct.unpack_from(f"<{count}{_SCALARS[kind]}", self.data, start) if is_short else None
        length_at, data, at = struct.Struct("<Q").unpack_from, self.data, self.at
        for _ in range(count):
            at += 8 + length_at(data, at)[0]
        self.at = at
        return None


def _read_header(cursor: _Cursor) -> _Header:
    tensor_count, value_count = cursor.number("Q"), cursor.number("Q")
    values = {cursor.string(): cursor.value(cursor.number("I")) for _ in range(value_count)}
    tensors = [_read_tensor(cursor) for _ in range(tensor_count)]
    alignment = values.get(b"general.alignment")
    base = cursor.at + -cursor.at % (alignment if isinstance(alignment, int) else 32)
    return _Header(cursor.at, values, [(base + offset, tensor) for offset, tensor in tensors])


def _read_tensor(cursor: _Cursor) -> tuple[int, Tensor]:
    from gguf.constants import GGML_QUANT_SIZES

    name = cursor.string().decode(errors="replace")
    shape = tuple(cursor.number("Q") for _ in range(cursor.number("I")))
    kind = cursor.number("I")
    # llama.cpp may know types that the gguf package does not. Assume at least one bit a weight.
    block, block_bytes = GGML_QUANT_SIZES.get(kind, (8, 1))  # type: ignore[call-overload]
    return cursor.number("Q"), Tensor(name, shape, prod(shape) // block * block_bytes, kind)
