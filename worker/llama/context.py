"""One llama.cpp context, as the engine's backend."""

import ctypes
import os
import re
from collections.abc import Callable
from dataclasses import replace

import llama_cpp
import numpy as np

from shared.settings import WorkerSettings
from worker.engine.backend import Capacity, Chunk, Logits
from worker.llama import log
from worker.llama.batch import Batch
from worker.llama.memory import Memory
from worker.llama.model import Model, OutOfMemory, failure
from worker.llama.picture_batch import decode_picture
from worker.llama.resources import usable_cores, usable_memory
from worker.llama.spinning import dismiss_team
from worker.plan.capacity import generation_sizes, with_window
from worker.plan.facts import Machine
from worker.plan.fit import plan_memory

_NO_ROOM = 1
# llama.cpp tells only its log whether it has turned it off.
_NO_FLASH_ATTENTION = re.compile(r"Flash Attention not supported|flash_attn .*(forcing off|= disabled)")
_KV_TYPES = {"f16": 1, "bf16": 30, "q8_0": 8, "q4_0": 2}  # ggml's numbers for them.


class Context(Memory):
    def __init__(self, model: Model, settings: WorkerSettings, capacity: Capacity | None = None) -> None:
        """Without a capacity, it takes what fits on the host."""
        planned = capacity or plan_memory(model.facts, Machine(usable_memory()), settings).capacity
        assert isinstance(planned, Capacity)
        # The plan had only the header to go by. What the engine may do with a sequence must be certain.
        self.capacity = with_window(replace(planned, recurrent=model.has_recurrent_state), model.window)
        self._model = model
        self.threads = settings.threads or usable_cores()
        with log.transcript() as said:
            params = _params(self.capacity, settings.kv_type, self.threads)
            if not (pointer := llama_cpp.llama_init_from_model(model.pointer, params)):
                what = f"{planned.kv_tokens} tokens of {settings.kv_type} in {planned.slots} slots"
                raise failure(f"llama.cpp cannot hold {what}", said)
        self._pointer = pointer
        super().__init__(self._pointer, self.capacity)
        self._vocabulary_size = llama_cpp.llama_vocab_n_tokens(llama_cpp.llama_model_get_vocab(model.pointer))
        self._row_type = ctypes.POINTER(ctypes.c_float * self._vocabulary_size)
        self._batch = Batch(self.capacity.batch_tokens)
        has_flash_attention = not any(map(_NO_FLASH_ATTENTION.search, said.lines))
        self.state_format = _state_format(settings.kv_type, has_flash_attention)
        """Beside the weights, all that the bytes of a saved state depend on."""
        if self.capacity.has_local_state and self.capacity.can_fork:
            self.decode([Chunk(self.scratch, 0, [0], 1)])
            self.learn_blank_states()

    def close(self) -> None:
        llama_cpp.llama_free(self._pointer)

    def warm_up(self) -> None:
        """Runs the largest batch and the smallest, since a GPU takes scratch memory only when it needs it."""
        largest = min(self.capacity.batch_tokens, self.capacity.kv_tokens)
        # A CPU has its buffers by now, and the largest batch would only add seconds to every load.
        for count in (largest, 1) if self._model.on_gpu else (1,):
            # Unlike tokens reach more of the experts.
            tokens = [index * 7919 % self._vocabulary_size for index in range(count)]
            try:
                self.decode([Chunk(self.scratch, 0, tokens, min(count, self.capacity.batch_outputs))])
            except RuntimeError as error:  # Metal lets too much be allocated, and fails only here.
                raise OutOfMemory(f"llama.cpp cannot run a batch of {count} tokens: {error}") from None
            self.clear(self.scratch)

    def decode(self, chunks: list[Chunk], meanwhile: Callable[[], None] | None = None) -> list[Logits] | None:
        picture = chunks[0].picture if len(chunks) == 1 else None
        outputs = [] if picture else self._batch.fill(chunks, self._vocabulary_size)
        if len(outputs) > self.capacity.batch_outputs:
            raise ValueError("the batch asks for more logits than the context has rows for")
        for chunk in chunks:
            if chunk.guesses:
                self.begin_draft(chunk)
        with log.transcript() as said:
            if picture:
                status = decode_picture(self._pointer, chunks[0].seq_id, picture)
            else:
                status = llama_cpp.llama_decode(self._pointer, self._batch.struct)
            if status not in (0, _NO_ROOM):
                raise RuntimeError(f"llama_decode returned {status}: {said.cause}")
            if status == _NO_ROOM:
                said.errors.clear()  # The engine makes room and tries again.
                self.clear(self.scratch)
                return None
        if meanwhile:
            meanwhile()
        llama_cpp.llama_synchronize(self._pointer)  # A GPU is still at work, and the engine times this call.
        return [self._logits(index) for index in outputs]

    def rest(self) -> None:
        dismiss_team()

    def _logits(self, index: int) -> Logits:
        row = llama_cpp.llama_get_logits_ith(self._pointer, index)
        return np.frombuffer(ctypes.cast(row, self._row_type).contents, np.float32)


def _state_format(kv_type: str, has_flash_attention: bool) -> str:
    parts = [f"llama-cpp-python {llama_cpp.__version__}", kv_type]
    parts.append(f"flash attention {'on' if has_flash_attention else 'off'}")
    if unrotated := os.environ.get("LLAMA_ATTN_ROT_DISABLE"):  # Otherwise quantised keys are stored rotated.
        parts.append(f"unrotated {unrotated}")
    return ", ".join(parts)


def _params(capacity: Capacity, kv_type: str, threads: int) -> llama_cpp.llama_context_params:
    sizes = generation_sizes(capacity, kv_type)
    params = llama_cpp.llama_context_default_params()
    params.n_ctx = sizes.cells
    params.n_batch = capacity.batch_tokens
    params.n_ubatch = sizes.micro_batch
    params.n_seq_max = sizes.sequences
    params.n_outputs_max = sizes.outputs
    params.type_k = params.type_v = _KV_TYPES[kv_type]  # CUDA has kernels only for equal pairs.
    params.n_threads = params.n_threads_batch = threads
    params.kv_unified = True
    params.swa_full = False
    params.flash_attn_type = llama_cpp.LLAMA_FLASH_ATTN_TYPE_AUTO
    params.no_perf = True
    return params
