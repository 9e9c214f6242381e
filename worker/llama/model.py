"""A model's weights, loaded where a plan puts them."""

import ctypes
import re
from pathlib import Path
from typing import Any

import llama_cpp

from shared.errors import StartupError
from worker.llama import ggml, log
from worker.llama.devices import pointer_of
from worker.plan.header import EXPERTS, read_facts
from worker.plan.placement import Placement

_NO_MEMORY = re.compile(r"(?i)out ?of ?(device|host)? ?memory|(unable|failed) to alloc|allocation .*failed")


class OutOfMemory(StartupError):
    """A smaller plan may work."""


def failure(message: str, said: log.Transcript) -> StartupError:
    kind = OutOfMemory if any(map(_NO_MEMORY.search, said.errors)) else StartupError
    return kind(f"{message}: {said.cause}")


class Model:
    def __init__(self, path: Path, placement: Placement | None = None, *, vocab_only: bool = False) -> None:
        """Without a placement, all of it is on the host."""
        ggml.start()
        self.path = path
        self.facts = read_facts(path)
        self.on_gpu = bool(placement and placement.shares)
        params = llama_cpp.llama_model_default_params()
        params.vocab_only = vocab_only
        self._arrays = _place(params, placement)  # llama.cpp keeps the pointers, and not what they point to.
        # WordPiece's accents are stripped in vocabulary.py instead. An empty key ends the list.
        overrides = (llama_cpp.llama_model_kv_override * 2)()
        overrides[0].tag = llama_cpp.LLAMA_KV_OVERRIDE_TYPE_BOOL
        overrides[0].key = b"tokenizer.ggml.normalizer.strip_accents"
        params.kv_overrides = overrides
        with log.transcript() as said:
            pointer = llama_cpp.llama_model_load_from_file(bytes(path), params)
            if not pointer:
                raise failure(f"llama.cpp cannot load {path}", said)
        self.pointer = pointer

    def close(self) -> None:
        llama_cpp.llama_model_free(self.pointer)

    def chat_template(self, name: str | None = None) -> str | None:
        """The file's default template, or the one of this name."""
        template = llama_cpp.llama_model_chat_template(self.pointer, name.encode() if name else None)
        return template.decode() if template else None

    @property
    def window(self) -> int:
        """How far back sliding-window layers look, or 0 if there are none."""
        return llama_cpp.llama_model_n_swa(self.pointer)

    @property
    def has_recurrent_state(self) -> bool:
        return llama_cpp.llama_model_is_recurrent(self.pointer) or llama_cpp.llama_model_is_hybrid(
            self.pointer
        )

    def metadata(self, key: str) -> str:
        buffer = ctypes.create_string_buffer(256)
        llama_cpp.llama_model_meta_val_str(self.pointer, key.encode(), buffer, len(buffer))
        return buffer.value.decode(errors="replace")


def _place(params: Any, placement: Placement | None) -> list[Any]:
    """Sets the parameters that say where the weights go, and returns the arrays that they point to."""
    shares = placement.shares if placement else ()
    devices = (ctypes.c_void_p * (len(shares) + 1))(*(pointer_of(share.device) for share in shares))
    # With whole numbers of layers as the proportions, llama.cpp's split is exactly the plan's.
    split = (ctypes.c_float * max(llama_cpp.llama_max_devices(), len(shares)))()
    split[: len(shares)] = [len(share.layers) for share in shares]
    params.devices, params.tensor_split = ctypes.addressof(devices), split
    params.n_gpu_layers = placement.gpu_layers if placement else 0
    overrides = (ggml.BufferOverride * 2)()
    if placement and shares and placement.spill.expert_layers:
        layers = "|".join(map(str, range(placement.spill.expert_layers)))
        overrides[0].pattern = rf"blk\.({layers}){EXPERTS}".encode()
        overrides[0].buffer_type = ggml.cpu_buffer_type()
        params.tensor_buft_overrides = ctypes.addressof(overrides)
    return [devices, split, overrides]
