"""Reads a loaded model's vocabulary out of llama.cpp."""

import ctypes
import re
import unicodedata
from collections.abc import Callable
from functools import partial

import llama_cpp

from shared.errors import StartupError
from worker.formats.vocabulary import Vocabulary

_CONTROL = llama_cpp.LLAMA_TOKEN_ATTR_CONTROL | llama_cpp.LLAMA_TOKEN_ATTR_UNKNOWN
_BRACKETED = re.compile(rb"<.+>|\[.+\]")
# Gemma has user-defined tokens for these, as it has for runs of spaces. They are ordinary text.
_HTML_TAG = re.compile(
    rb"</?(?:[abisu]|h[1-6]|t[dhr]|table|thead|tbody|tfoot|caption|blockquote|strong|em|su[bp]|code"
    rb"|html|body|img|span|ul|li|div|iframe|footer)>"
)
# For the calls that are made for each token and return an int. The bindings convert every argument and give
# up the GIL, which more than doubles the time that a vocabulary takes to load.
_UNCHECKED = ctypes.PyDLL(llama_cpp.llama_cpp._lib._name)


def load_vocabulary(model: llama_cpp.llama_model_p) -> Vocabulary:
    """The result tokenizes through `model`, which must outlive it."""
    vocab = llama_cpp.llama_model_get_vocab(model)
    size = llama_cpp.llama_vocab_n_tokens(vocab) if vocab else 0
    if not vocab or llama_cpp.llama_vocab_type(vocab) == llama_cpp.LLAMA_VOCAB_TYPE_NONE:
        raise StartupError("The model file holds no tokenizer.")
    pieces = _read_pieces(vocab, size)
    bos, eos = llama_cpp.llama_vocab_bos(vocab), llama_cpp.llama_vocab_eos(vocab)
    pre, suf = llama_cpp.llama_vocab_fim_pre(vocab), llama_cpp.llama_vocab_fim_suf(vocab)
    infill = pre, suf, llama_cpp.llama_vocab_fim_mid(vocab)
    return Vocabulary(
        pieces,
        special_ids=_special_ids(vocab, pieces),
        end_tokens=[token for token in range(size) if llama_cpp.llama_vocab_is_eog(vocab, token)],
        encode=_encoder(model, vocab),
        bos=bos if 0 <= bos < size else None,
        eos=eos if 0 <= eos < size else None,
        adds_bos=llama_cpp.llama_vocab_get_add_bos(vocab),
        infill=infill if all(0 <= token < size for token in infill) else None,
        suppressed=_suppressed(vocab),
        context=llama_cpp.llama_model_n_ctx_train(model),
    )


def load_frame(model: llama_cpp.llama_model_p) -> tuple[list[int], list[int]]:
    """The tokens that the model expects before and after a text, by the rule of llama.cpp's tokenizer."""
    vocab = llama_cpp.llama_model_get_vocab(model)
    if llama_cpp.llama_vocab_type(vocab) == llama_cpp.LLAMA_VOCAB_TYPE_WPM:
        head, tail = [llama_cpp.llama_vocab_bos(vocab)], [llama_cpp.llama_vocab_sep(vocab)]
    else:
        head = [llama_cpp.llama_vocab_bos(vocab)] if llama_cpp.llama_vocab_get_add_bos(vocab) else []
        tail = [llama_cpp.llama_vocab_eos(vocab)] if llama_cpp.llama_vocab_get_add_eos(vocab) else []
    if not all(0 <= token < llama_cpp.llama_vocab_n_tokens(vocab) for token in head + tail):
        raise StartupError("The model file does not name the tokens that should begin and end a text.")
    return head, tail


def _read_pieces(vocab: llama_cpp.llama_vocab_p, size: int) -> list[bytes]:
    to_piece, pointer = _UNCHECKED.llama_token_to_piece, ctypes.c_void_p(vocab)
    buffer = ctypes.create_string_buffer(64)
    pieces = []
    for token in range(size):
        while (length := to_piece(pointer, token, buffer, len(buffer), 0, True)) < 0:
            buffer = ctypes.create_string_buffer(-length)
        pieces.append(buffer.raw[:length])
    return pieces


def _suppressed(vocab: llama_cpp.llama_vocab_p) -> list[int]:
    count = ctypes.c_int32()
    tokens = llama_cpp.llama_vocab_get_suppress_tokens(vocab, ctypes.pointer(count))
    return [tokens[index] for index in range(count.value)] if tokens else []


def _special_ids(vocab: llama_cpp.llama_vocab_p, pieces: list[bytes]) -> list[int]:
    attributes_of, pointer = _UNCHECKED.llama_vocab_get_attr, ctypes.c_void_p(vocab)
    return [token for token, piece in enumerate(pieces) if _is_special(attributes_of(pointer, token), piece)]


def _is_special(attributes: int, piece: bytes) -> bool:
    if attributes & llama_cpp.LLAMA_TOKEN_ATTR_USER_DEFINED:
        return bool(_BRACKETED.fullmatch(piece)) and not _HTML_TAG.fullmatch(piece)
    return bool(attributes & _CONTROL)


def _encoder(model: llama_cpp.llama_model_p, vocab: llama_cpp.llama_vocab_p) -> Callable[[str], list[int]]:
    encode = partial(_encode, vocab)
    if llama_cpp.llama_vocab_type(vocab) == llama_cpp.LLAMA_VOCAB_TYPE_WPM and _strips_accents(model):
        return lambda text: encode(_without_accents(text))
    return encode


def _strips_accents(model: llama_cpp.llama_model_p) -> bool:
    """Read the GGUF's normalizer settings, with llama.cpp's defaults."""
    buffer = ctypes.create_string_buffer(8)
    for key in (b"tokenizer.ggml.normalizer.strip_accents", b"tokenizer.ggml.normalizer.lowercase"):
        if llama_cpp.llama_model_meta_val_str(model, key, buffer, len(buffer)) > 0:
            return buffer.value == b"true"
    return True


def _without_accents(text: str) -> str:
    """Strip accents as BERT does. llama.cpp's stripping loses most of Korean, and Indic vowels."""
    if text.isascii():
        return text
    return "".join(char for char in unicodedata.normalize("NFD", text) if unicodedata.category(char) != "Mn")


def _encode(vocab: llama_cpp.llama_vocab_p, text: str) -> list[int]:
    data = text.encode(errors="replace")
    room = len(data) + 8
    while True:
        tokens = (llama_cpp.llama_token * room)()
        count = llama_cpp.llama_tokenize(vocab, data, len(data), tokens, room, False, True)
        if count >= 0:
            return list(tokens[:count])
        room = -count
