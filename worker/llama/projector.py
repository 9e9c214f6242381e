"""A vision projector (mmproj), through llama.cpp's mtmd: it cuts a picture into tiles, and encodes them."""

import ctypes
import weakref
from pathlib import Path
from typing import Any

import llama_cpp
import numpy as np
from llama_cpp import mtmd_cpp as mtmd

from shared.errors import StartupError
from worker.engine.pictures.tiles import Embedding, TileShape
from worker.llama import log
from worker.llama.devices import pointer_of
from worker.llama.model import Model, failure
from worker.plan.facts import Device

_ADVICE = "Name another with --mmproj FILE, or none with --mmproj none"
_LARGEST_MINIMUM = 256


class Projector:
    def __init__(
        self, path: Path, model: Model, device: Device | None, threads: int, max_tokens: int | None
    ) -> None:
        """`max_tokens` is a wish: a model with a fixed size ignores it, and an overview tile is extra."""
        mtmd.mtmd_log_set(log.on_line, ctypes.c_void_p())
        params = mtmd.mtmd_context_params_default()
        params.use_gpu, params.device = device is not None, device and pointer_of(device)
        params.n_threads, params.print_timings = threads, False
        params.image_max_tokens = max_tokens or -1
        if max_tokens and max_tokens < _LARGEST_MINIMUM:  # mtmd refuses a limit below a model's least size.
            params.image_min_tokens = 1
        with log.transcript() as said:
            if not (pointer := mtmd.mtmd_init_from_file(bytes(path), model.pointer, params)):
                error = failure(f"llama.cpp cannot load {path} as this model's projector", said)
                raise type(error)(f"{error}. {_ADVICE}")
        self.pointer = pointer
        self.width = llama_cpp.llama_model_n_embd_inp(model.pointer)
        if not mtmd.mtmd_support_vision(pointer):
            self.close()
            raise StartupError(f"{path} is a projector that cannot see. {_ADVICE}.")

    def close(self) -> None:
        mtmd.mtmd_free(self.pointer)

    def cut(self, size: tuple[int, int], pixels: bytes | None = None) -> "Cut":
        """Without pixels it is quick, and gives only the parts. Any thread may call it."""
        return Cut(self, size, pixels)


class Cut:
    """One picture as the model takes it: tiles, and the special tokens around them."""

    def __init__(self, projector: Projector, size: tuple[int, int], pixels: bytes | None) -> None:
        if pixels is not None and len(pixels) != 3 * size[0] * size[1]:
            raise ValueError("the pixels do not fill the picture")
        self._projector = projector
        chunks = mtmd.mtmd_input_chunks_init()
        weakref.finalize(self, mtmd.mtmd_input_chunks_free, chunks)
        _tokenize(projector.pointer, chunks, size, pixels)
        count = mtmd.mtmd_input_chunks_size(chunks)
        self._chunks = [mtmd.mtmd_input_chunks_get(chunks, index) for index in range(count)]
        self.parts = [self._part(chunk) for chunk in self._chunks]

    @property
    def tiles(self) -> list[TileShape]:
        return [part for part in self.parts if isinstance(part, TileShape)]

    def encode(self, part: int) -> Embedding:
        """Only one thread at a time may encode with a projector."""
        context, chunk = self._projector.pointer, self._chunks[part]
        with log.transcript() as said:
            if mtmd.mtmd_encode_chunk(context, chunk):
                raise RuntimeError(f"llama.cpp cannot encode a picture: {said.cause}")
        shape = mtmd.mtmd_input_chunk_get_n_tokens(chunk), self._projector.width
        rows = np.ctypeslib.as_array(mtmd.mtmd_get_output_embd(context), shape).copy()
        if not np.isfinite(rows).all():
            raise RuntimeError("the projector's output is not finite")
        tile = mtmd.mtmd_input_chunk_get_tokens_image(chunk)
        offsets = np.array([_position(tile, 0, row) for row in range(len(rows))], np.int32)
        return Embedding(rows, offsets, np.array(_position(tile, 1, 0), np.int32) - offsets[0])

    def _part(self, chunk: Any) -> list[int] | TileShape:
        if mtmd.mtmd_input_chunk_get_type(chunk) == mtmd.MTMD_INPUT_CHUNK_TYPE_TEXT:
            count = ctypes.c_size_t()
            tokens = mtmd.mtmd_input_chunk_get_tokens_text(chunk, ctypes.pointer(count))
            # mtmd writes -1 for a separator that the vocabulary lacks.
            return [tokens[index] for index in range(count.value) if tokens[index] >= 0]
        return TileShape(
            mtmd.mtmd_input_chunk_get_n_tokens(chunk),
            mtmd.mtmd_input_chunk_get_n_pos(chunk),
            not mtmd.mtmd_decode_use_non_causal(self._projector.pointer, chunk),
        )


def _tokenize(context: Any, chunks: Any, size: tuple[int, int], pixels: bytes | None) -> None:
    data = ctypes.cast(ctypes.c_char_p(pixels), ctypes.POINTER(ctypes.c_uint8))
    bitmap, marker = mtmd.mtmd_bitmap_init(*size, data), mtmd.mtmd_default_marker()
    text = mtmd.mtmd_input_text(marker, len(marker), False, True)
    try:
        with log.transcript() as said:
            bitmaps = (mtmd.mtmd_bitmap_p_ctypes * 1)(bitmap)
            if mtmd.mtmd_tokenize(context, chunks, ctypes.pointer(text), bitmaps, 1):
                raise RuntimeError(f"llama.cpp cannot cut a picture of {size[0]} x {size[1]}: {said.cause}")
    finally:
        mtmd.mtmd_bitmap_free(bitmap)


def _position(tile: Any, start: int, row: int) -> tuple[int, int, int, int]:
    """In the order in which a batch takes them. A model without M-RoPE reads only the first."""
    position = mtmd.mtmd_image_tokens_get_decoder_pos(tile, start, row)
    return position.t, position.y, position.x, position.z
