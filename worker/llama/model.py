"""A model's weights and what its file says about it."""

import ctypes
import logging
from pathlib import Path

import llama_cpp

from shared.errors import StartupError
from worker.llama.sizing import Shape

logger = logging.getLogger(__name__)

_GGML_LOG_LEVEL_ERROR = 4
_ALL_LAYERS = -1
_POOLINGS = {
    str(llama_cpp.LLAMA_POOLING_TYPE_MEAN): "mean",
    str(llama_cpp.LLAMA_POOLING_TYPE_CLS): "cls",
    str(llama_cpp.LLAMA_POOLING_TYPE_LAST): "last",
    str(llama_cpp.LLAMA_POOLING_TYPE_RANK): "rank",
}


# llama.cpp has one log for the whole process, whichever model is speaking.
_errors: list[str] = []


@llama_cpp.llama_log_callback  # type: ignore[untyped-decorator]
def _log(level: int, text: bytes, _: object) -> None:
    line = text.decode(errors="replace").strip()
    if level == _GGML_LOG_LEVEL_ERROR and len(_errors) < 8:
        _errors.append(" ".join(line.split()))
    if len(line) > 1:  # Not a progress dot.
        logger.debug("llama.cpp: %s", line)


class Model:
    def __init__(self, path: Path, gpu_layers: int | None) -> None:
        _errors.clear()
        llama_cpp.llama_log_set(_log, ctypes.c_void_p())
        llama_cpp.llama_backend_init()
        self.on_gpu = bool(llama_cpp.llama_supports_gpu_offload()) and gpu_layers != 0
        params = llama_cpp.llama_model_default_params()
        params.n_gpu_layers = _ALL_LAYERS if gpu_layers is None else gpu_layers
        # WordPiece's accents are stripped in vocabulary.py instead. An empty key ends the list.
        overrides = (llama_cpp.llama_model_kv_override * 2)()
        overrides[0].tag = llama_cpp.LLAMA_KV_OVERRIDE_TYPE_BOOL
        overrides[0].key = b"tokenizer.ggml.normalizer.strip_accents"
        params.kv_overrides = overrides
        pointer = llama_cpp.llama_model_load_from_file(bytes(path), params)
        if not pointer:
            hint = " (if the GPU is too small, lower --gpu-layers)" if self.on_gpu else ""
            raise StartupError(f"llama.cpp cannot load {path}: {self.take_error()}{hint}")
        self.pointer = pointer
        self._architecture = self._metadata("general.architecture")
        self.pooling = _POOLINGS.get(self._metadata(f"{self._architecture}.pooling_type"))
        """How it makes one vector of an input's tokens. A model that generates text has none."""

    def close(self) -> None:
        llama_cpp.llama_model_free(self.pointer)

    def take_error(self) -> str:
        """The first error that llama.cpp has logged since the last call. Later ones only echo it."""
        first = _errors[0] if _errors else "it gave no reason"
        _errors.clear()
        return first

    @property
    def chat_template(self) -> str | None:
        template = llama_cpp.llama_model_chat_template(self.pointer, None)
        return template.decode() if template else None

    @property
    def is_causal(self) -> bool:
        return self._metadata(f"{self._architecture}.attention.causal") != "false"

    @property
    def shape(self) -> Shape:
        # DeepSeek V4 compresses its cells, and llama.cpp aborts on a copy of part of a sequence.
        can_fork = not self._architecture.startswith("deepseek4")
        return Shape(
            self.trained_context,
            self.kv_bytes_per_token,
            self.on_gpu,
            self.window,
            self.has_recurrent_state,
            can_fork,
        )

    @property
    def trained_context(self) -> int:
        return llama_cpp.llama_model_n_ctx_train(self.pointer)

    @property
    def weight_bytes(self) -> int:
        return llama_cpp.llama_model_size(self.pointer)

    @property
    def window(self) -> int:
        """How far back sliding-window layers look, or 0 if there are none."""
        return llama_cpp.llama_model_n_swa(self.pointer)

    @property
    def has_recurrent_state(self) -> bool:
        return llama_cpp.llama_model_is_recurrent(self.pointer) or llama_cpp.llama_model_is_hybrid(
            self.pointer
        )

    @property
    def kv_bytes_per_token(self) -> int:
        """As if every layer attended to everything, which is an upper bound."""
        prefix = f"{self._architecture}.attention."
        heads = llama_cpp.llama_model_n_head(self.pointer) or 1
        width = llama_cpp.llama_model_n_embd(self.pointer) // heads
        widths = sum(int(self._metadata(prefix + name) or width) for name in ("key_length", "value_length"))
        # llama.cpp reports the first layer's count, and in a hybrid model that layer may have none.
        kv_heads = llama_cpp.llama_model_n_head_kv(self.pointer) or heads
        return llama_cpp.llama_model_n_layer(self.pointer) * kv_heads * widths * 2

    def _metadata(self, key: str) -> str:
        buffer = ctypes.create_string_buffer(256)
        llama_cpp.llama_model_meta_val_str(self.pointer, key.encode(), buffer, len(buffer))
        return buffer.value.decode(errors="replace")
