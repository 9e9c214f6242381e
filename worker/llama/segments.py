"""BERT's segment ids, which tell a cross-encoder where the query ends and the document begins.

llama.cpp adds the row of the first segment to every token. But it also takes rows in place of tokens, so
here the tokens are looked up, and those of the second segment get the difference between the two rows.
"""

import gguf
import llama_cpp
import numpy as np
from numpy.typing import NDArray

from worker import gguf_file
from worker.llama.model import Model

_TOKENS, _SEGMENTS = "token_embd.weight", "token_types.weight"


class Segments:
    def __init__(self, tokens: gguf_file.Table, difference: NDArray[np.float32], separator: int) -> None:
        self._tokens = tokens
        self._difference = difference
        self._separator = separator

    def rows(self, inputs: list[list[int]]) -> NDArray[np.float32]:
        """The second segment follows the first separator, which no text can hold."""
        rows = _floats(self._tokens, [token for tokens in inputs for token in tokens])
        start = 0
        for tokens in inputs:
            if self._separator in tokens:
                rows[start + tokens.index(self._separator) + 1 : start + len(tokens)] += self._difference
            start += len(tokens)
        return rows


def segments_of(model: Model) -> Segments | None:
    """Only WordPiece tokenizers give segment ids. RoBERTa's and ModernBERT's leave them all at zero."""
    vocab = llama_cpp.llama_model_get_vocab(model.pointer)
    if model.facts.pooling != "rank" or llama_cpp.llama_vocab_type(vocab) != llama_cpp.LLAMA_VOCAB_TYPE_WPM:
        return None
    tables = gguf_file.tables(model.path, {_TOKENS, _SEGMENTS})
    if _SEGMENTS not in tables or len(tables[_SEGMENTS].rows) < 2:
        return None
    first, second = _floats(tables[_SEGMENTS], [0, 1])
    return Segments(tables[_TOKENS], second - first, llama_cpp.llama_vocab_sep(vocab))


def _floats(table: gguf_file.Table, indexes: list[int]) -> NDArray[np.float32]:
    return gguf.dequantize(np.asarray(table.rows)[indexes], gguf.GGMLQuantizationType(table.type))
