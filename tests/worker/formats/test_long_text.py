"""Long text reaches llama.cpp's tokenizer in pieces, which must not show."""

import random
from pathlib import Path

import llama_cpp
import pytest

from shared.errors import RelayError
from tests.support.vocabulary import byte_vocabulary
from worker.formats.vocabulary import Vocabulary
from worker.llama.vocabulary import load_vocabulary


@pytest.mark.parametrize("unit", ["a", " ", "\n/", "<|im_end|>a", "word "])
def test_no_piece_is_long_and_no_special_token_is_cut(unit):
    whole, lengths = byte_vocabulary(), []

    def encode(text):
        lengths.append(len(text))
        return whole._encode(text)

    vocabulary = Vocabulary(whole.pieces, whole.special_ids, whole.end_tokens, encode)
    assert vocabulary.encode(unit * 30_000) == whole._encode(unit * 30_000)
    assert max(lengths) <= 8192


@pytest.mark.parametrize("length", [400_000, 16_000_000])
def test_a_prompt_that_no_context_holds_is_not_read_to_its_end(length):
    with pytest.raises(RelayError, match="far too long"):
        byte_vocabulary().encode("x" * length)


def test_a_real_tokenizer_gives_the_tokens_of_one_call(model_path):
    rng = random.Random(0)
    lines = [
        *Path(__file__).read_text().splitlines(),
        "你好，世界。",
        "<|im_end|>",
        '{"a":12,"b":[3]}',
        "",
        " ",
    ]
    model = llama_cpp.Llama(str(model_path), vocab_only=True, verbose=False)
    vocabulary = load_vocabulary(model.model)
    # Several texts rather than one long one, since the single call is quadratic in the special tokens.
    for _ in range(8):
        text = "\n".join(rng.choices(lines, k=1000))
        assert len(text) > 3 * 8192
        assert vocabulary.encode(text) == model.tokenize(text.encode(), False, True)
