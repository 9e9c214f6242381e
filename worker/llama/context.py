"""One llama.cpp context, as the engine's backend."""

import ctypes
from typing import Any

import llama_cpp
import numpy as np

from shared.errors import StartupError
from shared.settings import WorkerSettings
from worker.engine.backend import Capacity, Chunk, Logits
from worker.llama.batch import Batch
from worker.llama.memory import Memory
from worker.llama.model import Model
from worker.llama.resources import usable_cores, usable_memory
from worker.llama.sizing import plan_capacity

_NO_ROOM = 1
_MAX_MICRO_BATCH = 512


class Context(Memory):
    def __init__(self, model: Model, settings: WorkerSettings) -> None:
        self._model = model
        self.threads = settings.threads or usable_cores()
        self._pointer, self.capacity = _allocate(model, settings, self.threads)
        super().__init__(self._pointer, self.capacity)
        self._vocabulary_size = llama_cpp.llama_vocab_n_tokens(llama_cpp.llama_model_get_vocab(model.pointer))
        self._row_type = ctypes.POINTER(ctypes.c_float * self._vocabulary_size)
        self._batch = Batch(self.capacity.batch_tokens)
        self.state_format = f"llama-cpp-python {llama_cpp.__version__}, f16, flash attention auto"
        """Beside the weights, all that the bytes of a saved state depend on."""
        if self.capacity.has_local_state and self.capacity.can_fork:
            self.decode([Chunk(self.scratch, 0, [0], 1)])
            self.learn_blank_states()

    def close(self) -> None:
        llama_cpp.llama_free(self._pointer)

    def decode(self, chunks: list[Chunk]) -> list[Logits] | None:
        outputs = self._batch.fill(chunks, self._vocabulary_size)
        if len(outputs) > self.capacity.batch_outputs:
            raise ValueError("the batch asks for more logits than the context has rows for")
        for chunk in chunks:
            if not self._model.on_gpu:  # There the copy would cost more than it saves.
                self.compact_window(chunk)
            if chunk.guesses:
                self.begin_draft(chunk)
        status = llama_cpp.llama_decode(self._pointer, self._batch.struct)
        if status == _NO_ROOM:
            self.clear(self.scratch)
            return None
        if status != 0:
            raise RuntimeError(f"llama_decode returned {status}: {self._model.take_error()}")
        llama_cpp.llama_synchronize(self._pointer)  # A GPU is still at work, and the engine times this call.
        return [self._logits(index) for index in outputs]

    def _logits(self, index: int) -> Logits:
        row = llama_cpp.llama_get_logits_ith(self._pointer, index)
        return np.frombuffer(ctypes.cast(row, self._row_type).contents, np.float32)


def _allocate(model: Model, settings: WorkerSettings, threads: int) -> tuple[Any, Capacity]:
    """The bindings cannot tell how much of a GPU is free, so a default size is halved until it fits."""
    shape = model.shape
    budget = (usable_memory() - (0 if model.on_gpu else model.weight_bytes)) // 3
    capacity = plan_capacity(settings, shape, budget)
    while not (pointer := llama_cpp.llama_init_from_model(model.pointer, _params(capacity, threads))):
        reason = model.take_error()
        smaller = plan_capacity(settings, shape, capacity.kv_tokens * shape.kv_bytes_per_token // 2)
        if smaller == capacity:
            raise StartupError(
                f"llama.cpp cannot hold {capacity.kv_tokens} tokens in {capacity.slots} slots ({reason}): "
                "lower --context, --kv-tokens or --slots"
            )
        capacity = smaller
    return pointer, capacity


def _params(capacity: Capacity, threads: int) -> llama_cpp.llama_context_params:
    params = llama_cpp.llama_context_default_params()
    params.n_ctx = max(capacity.kv_tokens, capacity.batch_tokens)  # llama.cpp cuts n_batch to n_ctx.
    params.n_batch = capacity.batch_tokens
    params.n_ubatch = min(capacity.batch_tokens, _MAX_MICRO_BATCH)
    params.n_seq_max = capacity.seq_ids + 1  # And the scratch sequence.
    params.n_outputs_max = max(capacity.batch_outputs, params.n_seq_max)
    params.n_threads = params.n_threads_batch = threads
    params.kv_unified = True
    params.swa_full = False
    params.flash_attn_type = llama_cpp.LLAMA_FLASH_ATTN_TYPE_AUTO
    params.no_perf = True
    return params
