"""llama.cpp's quantizer."""

import ctypes
from pathlib import Path

import llama_cpp

from worker.llama import ggml, log
from worker.llama.model import failure
from worker.llama.resources import usable_cores


def quantize(source: Path, target: Path, quant: str) -> None:
    """`source` should be F16: a second rounding would add to the first one's error."""
    ggml.start()
    params = llama_cpp.llama_model_quantize_default_params()
    params.ftype = getattr(llama_cpp, f"LLAMA_FTYPE_MOSTLY_{quant}")
    params.nthread = usable_cores()
    with log.transcript() as said:
        if llama_cpp.llama_model_quantize(bytes(source), bytes(target), ctypes.byref(params)):
            raise failure(f"llama.cpp cannot quantize to {quant}", said)
