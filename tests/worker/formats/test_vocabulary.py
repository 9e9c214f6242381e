"""Tokenizing through llama.cpp, on a tiny SentencePiece vocabulary, which adds a space to each call."""

import gguf
import llama_cpp
import pytest
from gguf import TokenType
from hypothesis import given
from hypothesis import strategies as st

from worker.formats.vocabulary import Vocabulary
from worker.llama.vocabulary import load_vocabulary

TOKENS = {
    "<unk>": TokenType.UNKNOWN,
    **dict.fromkeys(["<s>", "</s>", "[INST]", "~odd~"], TokenType.CONTROL),
    **dict.fromkeys(["<|start|>", "<b>", "<span>", "</span>", "\n\n"], TokenType.USER_DEFINED),
    **{f"<0x{byte:02X}>": TokenType.BYTE for byte in range(256)},
    **dict.fromkeys(["▁", "a", "<", "|", "▁a", "<|", "a<"], TokenType.NORMAL),
}
SPECIAL_TOKENS = {"<unk>", "<s>", "</s>", "[INST]", "~odd~", "<|start|>"}
TEXTS = st.lists(
    st.sampled_from([*SPECIAL_TOKENS, "<b>", "\n\n", " a", "a", "<", "|", "[", "s>", "é"]), min_size=1
).map("".join)


@pytest.fixture(scope="module")
def vocabulary(tmp_path_factory):
    path = tmp_path_factory.mktemp("vocabulary") / "vocabulary.gguf"
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_tokenizer_model("llama")
    writer.add_token_list(list(TOKENS))
    writer.add_token_types(list(TOKENS.values()))
    writer.add_token_scores([0.0] * len(TOKENS))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    params = llama_cpp.llama_model_default_params()
    params.vocab_only = True
    model = llama_cpp.llama_model_load_from_file(bytes(path), params)
    yield load_vocabulary(model)
    llama_cpp.llama_model_free(model)


def test_special_tokens_are_told_from_user_defined_text(vocabulary):
    assert vocabulary.special_tokens.keys() == SPECIAL_TOKENS
    assert [vocabulary.spell(token) for token in vocabulary.end_tokens] == ["</s>"]
    assert (vocabulary.spell(vocabulary.bos), vocabulary.adds_bos) == ("<s>", True)


@given(text=TEXTS)
def test_text_stays_text_and_gains_no_spaces_inside(vocabulary, text):
    tokens = vocabulary.tokenize(text.replace("<b>", "").replace("\n\n", ""))
    assert not set(tokens) & vocabulary.special_ids
    spelled = b"".join(vocabulary.pieces[token] for token in tokens).decode()
    assert spelled.removeprefix(" ") == text.replace("<b>", "").replace("\n\n", "")


@given(text=TEXTS)
def test_a_prompt_has_the_templates_special_tokens_only_and_is_otherwise_tokenized_as_in_one_call(
    vocabulary, text
):
    tokens = vocabulary.encode(f"<s>[INST]{vocabulary.escape(text)}<|start|>")
    assert [vocabulary.spell(t) for t in tokens if t in vocabulary.special_ids] == [
        "<s>",
        "[INST]",
        "<|start|>",
    ]
    if not any(special_token in text for special_token in SPECIAL_TOKENS):
        assert tokens == vocabulary.encode(f"<s>[INST]{text}<|start|>")


@given(turns=st.lists(st.tuples(TEXTS, st.sampled_from([1, 40])), min_size=1, max_size=6))
def test_remembered_turns_are_tokenized_as_in_one_call(vocabulary, turns):
    prompt = ""
    for text, times in turns:
        prompt += f"<|start|>{vocabulary.escape(text * times)}</s> "
        assert vocabulary.encode(prompt, kept_for="a") == vocabulary.encode(prompt)


def test_a_remembered_turn_is_not_cut_at_an_end_token_that_is_plain_text(vocabulary):
    end = vocabulary.pieces.index(b"<|")
    plain_end = Vocabulary(vocabulary.pieces, vocabulary.special_ids, [end], vocabulary._encode)
    prompt = "<|start|>" + "a " * 200 + "<|a"
    assert plain_end.encode(prompt, kept_for="a") == plain_end.encode(prompt)


def test_a_follow_up_tokenizes_only_its_new_turn_and_only_for_the_same_tenant(vocabulary, monkeypatch):
    seen, encode = [], vocabulary._encode
    monkeypatch.setattr(vocabulary, "_encode", lambda text: seen.append(text) or encode(text))
    first, second = ("<|start|>" + word * 300 for word in ("a a", "a|"))
    vocabulary.encode(first, kept_for="ann")
    vocabulary.encode(first + second, kept_for="ann")
    vocabulary.encode(first, kept_for="bob")
    assert seen == [first, second, first]
