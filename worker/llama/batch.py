"""Chunks of tokens in the form that llama.cpp takes them."""

import ctypes
from typing import Any

import llama_cpp

from worker.engine.backend import Chunk


class Batch:
    """A llama_batch over arrays of our own, so that a chunk is written in one go and not token by token."""

    def __init__(self, size: int) -> None:
        int32, int32s = ctypes.c_int32, ctypes.POINTER(ctypes.c_int32)
        arrays: list[Any] = [(kind * size)() for kind in (int32, int32, int32, ctypes.c_int8)]
        self._tokens, self._positions, self._seq_ids, self._outputs = arrays
        id_pointers = [ctypes.cast(ctypes.byref(self._seq_ids, 4 * index), int32s) for index in range(size)]
        self.struct: Any = llama_cpp.llama_batch(
            token=self._tokens,
            pos=self._positions,
            n_seq_id=(int32 * size)(*[1] * size),
            seq_id=(int32s * size)(*id_pointers),
            logits=self._outputs,
        )

    def fill(self, chunks: list[Chunk], vocabulary_size: int) -> list[int]:
        """Returns the indexes that will have logits."""
        tokens = [token for chunk in chunks for token in chunk.tokens]
        # llama.cpp answers either mistake by aborting the process.
        if not 0 < len(tokens) <= len(self._tokens) or min(tokens) < 0 or max(tokens) >= vocabulary_size:
            raise ValueError("the batch is empty or too large, or has a token outside the vocabulary")
        self.struct.n_tokens = len(tokens)
        self._tokens[: len(tokens)] = tokens
        outputs: list[int] = []
        start = 0
        for chunk in chunks:
            count, position = len(chunk.tokens), chunk.position - chunk.shift
            end = start + count
            self._positions[start:end] = range(position, position + count)
            self._seq_ids[start:end] = [chunk.seq_id] * count
            self._outputs[start:end] = [0] * (count - chunk.outputs) + [1] * chunk.outputs
            outputs += range(end - chunk.outputs, end)
            start = end
        return outputs
