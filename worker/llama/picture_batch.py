"""A batch of a picture's rows, which take the place of tokens."""

import ctypes
from typing import Any

import llama_cpp
import numpy as np

from worker.engine.backend import PictureRows


def decode_picture(context: Any, seq_id: int, picture: PictureRows) -> int:
    """Returns what `llama_decode` would."""
    count, width = picture.rows.shape
    most = llama_cpp.llama_n_batch(context) if picture.is_causal else llama_cpp.llama_n_ubatch(context)
    if not 0 < count <= most:  # llama.cpp would abort the process.
        raise ValueError("the picture's batch is empty or too large")
    positions = np.ascontiguousarray(picture.positions, np.int32)
    batch = llama_cpp.llama_batch_ext_init(context)
    try:
        for row, position in zip(picture.rows, positions, strict=True):
            embedding = llama_cpp.llama_embd(row.ctypes.data_as(ctypes.POINTER(ctypes.c_float)), 1, width)
            if (index := llama_cpp.llama_batch_ext_add_embd(batch, seq_id, embedding)) < 0:
                raise ValueError("the picture's rows do not fit the model")
            llama_cpp.llama_batch_ext_set_pos(
                batch, index, position.ctypes.data_as(ctypes.POINTER(ctypes.c_int32))
            )
        llama_cpp.llama_set_causal_attn(context, picture.is_causal)
        return llama_cpp.llama_process(context, llama_cpp.LLAMA_PROCESS_TYPE_DECODE, batch)
    finally:
        llama_cpp.llama_set_causal_attn(context, True)
        llama_cpp.llama_batch_ext_free(batch)
