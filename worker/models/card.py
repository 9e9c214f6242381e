"""Describes a model from its file, for clients that ask before it is loaded."""

import mmap
import re
from math import prod
from pathlib import Path
from typing import Any

from gguf.constants import LlamaFileType

from shared.protocol.offer import Card
from worker import gguf_file
from worker.models.find import ModelFile
from worker.plan.header import pooling_of

_TEMPLATE_KEY = (
    b"\x17\0\0\0\0\0\0\0tokenizer.chat_template\x08\0\0\0"  # With its length, and a string's type.
)
_HEADER_BYTES = 64 << 20
_THINKING = re.compile(rb"think|reasoning_(content|effort)", re.IGNORECASE)


def read_card(file: ModelFile, projector: Path | None = None) -> Card:
    values, tensors = gguf_file.contents(file.path)
    architecture = str(values.get("general.architecture", ""))
    pooling = pooling_of(values, tensors)

    def number(key: str) -> int:
        value = values.get(f"{architecture}.{key}")
        return value if isinstance(value, int) else 0

    return Card(
        digest=file.digest,
        size_bytes=size_of(file.path),
        modified=file.path.stat().st_mtime,
        architecture=architecture,
        parameters=sum(prod(tensor.shape) for tensor in tensors),
        quant=quant_of(values),
        trained_context=number("context_length"),
        width=number("embedding_length"),
        embeds=pooling is not None,
        reranks=pooling == "rank",
        thinks=bool(_THINKING.search(_chat_template(file.path))),
        sees=projector is not None and pooling is None,
    )


def parts_of(path: Path) -> list[Path]:
    return [path.with_name(name) for name in gguf_file.part_names(path.name)]


def size_of(path: Path) -> int:
    return sum(part.stat().st_size for part in parts_of(path))


def quant_of(values: dict[str, Any]) -> str:
    names = {kind.value: kind.name.partition("_")[2] for kind in LlamaFileType}
    return names.get(values.get("general.file_type", -1)) or "unknown"


def _chat_template(path: Path) -> bytes:
    """`gguf_file.contents` cuts long strings short."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        found = data.find(_TEMPLATE_KEY, 0, _HEADER_BYTES)
        if found < 0:
            return b""
        start = found + len(_TEMPLATE_KEY) + 8
        return data[start : start + int.from_bytes(data[start - 8 : start], "little")]
