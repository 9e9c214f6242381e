import json
import random

import numpy as np
import pytest
from llama_cpp import Llama
from tokenizers import Tokenizer

from tests.worker.models.bert import (
    FRAME,
    MODULES,
    NORMALIZER,
    PIECES,
    POOLING,
    TOKENIZER,
    forward,
    write_bert,
)
from worker.models import fetch
from worker.plan.header import read_facts

pytestmark = pytest.mark.usefixtures("home")


def converted(folder, changes=None):
    path = str(fetch(str(write_bert(folder, changes))).path)
    return Llama(path, embedding=True, n_ctx=32, n_threads=1, n_threads_batch=1, verbose=False)


@pytest.mark.parametrize(
    ("pooling", "rows"),
    [
        ({}, slice(None)),
        ({"pooling_mode_mean_tokens": False, "pooling_mode_cls_token": True}, slice(1)),
        ({"pooling_mode_mean_tokens": None, "pooling_mode": "cls"}, slice(1)),
    ],
)
def test_llama_cpp_computes_what_the_source_model_would(tmp_path, pooling, rows):
    model, text = converted(tmp_path / "m", {POOLING: pooling}), "hello, a lot to tell the cat 中 zzz"
    tokens = model.tokenize(text.encode())
    assert 16 < len(tokens) <= 32  # Past max_seq_length.
    expected = forward(tokens)[rows].mean(0)
    assert np.linalg.norm(model.embed(text) - expected) < 0.03 * np.linalg.norm(expected)


def test_the_header_tells_an_embedding_model_and_its_positions(tmp_path):
    facts = read_facts(fetch(str(write_bert(tmp_path / "m"))).path)
    assert (facts.pooling, facts.trained_context) == ("mean", 32)


@pytest.mark.parametrize("lowercased_before", [False, True])
@pytest.mark.parametrize(("lowercase", "strip"), [(True, None), (False, None), (True, False), (False, True)])
def test_token_ids_follow_the_normalizer(tmp_path, lowercase, strip, lowercased_before):
    tokenizer = TOKENIZER | {"normalizer": NORMALIZER | {"lowercase": lowercase, "strip_accents": strip}}
    changes = {"tokenizer.json": tokenizer, "sentence_bert_config.json": {"do_lower_case": lowercased_before}}
    model, reference = converted(tmp_path / "m", changes), Tokenizer.from_str(json.dumps(tokenizer)).compile()
    rng, parts = random.Random(0), [*"aHÉéz#,中q  ", "e\u0301", "hello", "llo", "##"]
    for _ in range(200):
        text = "".join(rng.choices(parts, k=rng.randint(1, 12)))
        expected = reference.encode(text.lower() if lowercased_before else text).ids
        assert model.tokenize(text.encode()) == list(expected), text


def test_a_changed_pooling_converts_again(tmp_path):
    folder = write_bert(tmp_path / "m")
    mean = fetch(str(folder))
    (folder / POOLING).write_text('{"pooling_mode": "cls"}')
    assert fetch(str(folder)).digest != mean.digest


def tokenizer_with(**changes):
    return {"tokenizer.json": {key: TOKENIZER[key] | value for key, value in changes.items()}}


DENSE = {"path": "2_Dense", "type": "sentence_transformers.models.Dense"}
PROMPT = {"prompts": {"query": "query: "}, "default_prompt_name": "query"}


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"config.json": {"architectures": ["BertForMaskedLM"]}}, "another task"),
        ({"config.json": {"architectures": ["BertForSequenceClassification"]}}, "2 labels"),
        ({"config.json": {"architectures": ["MPNetModel"], "model_type": "mpnet"}}, "MPNetModel"),
        ({"config.json": {"auto_map": {"AutoModel": "own.Bert"}}}, "code of its own"),
        ({"config.json": {"hidden_act": "relu"}}, "hidden_act"),
        ({"config.json": {"position_embedding_type": "relative_key"}}, "position_embedding_type"),
        ({"config.json": {"is_decoder": True}}, "is_decoder"),
        ({"config.json": {"num_attention_heads": 5}}, "heads"),
        ({"config.json": {"num_hidden_layers": 1}}, "encoder.layer.1"),
        ({"config.json": {"vocab_size": 8}}, "vocab_size"),
        ({"modules.json": None}, "no modules.json"),
        ({"modules.json": "Pooling"}, "modules.json"),
        ({"modules.json": MODULES[:1]}, "['Transformer']"),
        ({"modules.json": [*MODULES[:2], DENSE]}, "Dense"),
        ({"modules.json": [MODULES[0], MODULES[1] | {"type": "own.Pooling"}]}, "own.Pooling"),
        ({"modules.json": [MODULES[0], MODULES[1] | {"path": "other"}]}, "other"),
        ({POOLING: None}, POOLING),
        ({POOLING: {"pooling_mode_cls_token": True}}, "['cls_token', 'mean_tokens']"),
        ({POOLING: {"pooling_mode_mean_tokens": False, "pooling_mode_max_tokens": True}}, "max_tokens"),
        ({POOLING: {"pooling_mode_mean_tokens": False}}, "pools by []"),
        ({POOLING: {"include_prompt": False}}, "include_prompt"),
        ({"config_sentence_transformers.json": PROMPT}, "default_prompt_name"),
        ({"tokenizer_config.json": {"do_lower_case": False}}, "disagree"),
        ({"tokenizer_config.json": {"strip_accents": False}}, "disagree"),
        ({"tokenizer_config.json": {"tokenize_chinese_chars": False}}, "tokenize_chinese_chars"),
        ({"tokenizer.json": None}, "no tokenizer.json"),
        ({"tokenizer.json": {"added_tokens": [{"id": 47, "content": "covid"}]}}, "'covid'"),
        (tokenizer_with(model={"type": "Unigram"}), "Unigram"),
        (tokenizer_with(model={"continuing_subword_prefix": "@@"}), "@@"),
        (tokenizer_with(model={"unk_token": "<unk>"}), "'<unk>' is not in the vocabulary"),
        (tokenizer_with(model={"vocab": dict.fromkeys(PIECES, 5)}), "apart"),
        (tokenizer_with(normalizer={"type": "NFKC"}), "NFKC"),
        (tokenizer_with(normalizer={"handle_chinese_chars": False}), "handle_chinese_chars"),
        (tokenizer_with(normalizer={"clean_text": False}), "clean_text"),
        (tokenizer_with(pre_tokenizer={"type": "Whitespace"}), "Whitespace"),
        (tokenizer_with(post_processor={"single": FRAME[:2]}), "one after it"),
    ],
)
def test_what_the_converter_does_not_know_is_refused(tmp_path, home, refusal, changes, cause):
    assert cause in refusal(write_bert(tmp_path / "m", changes))
    assert not list(home.rglob("*.gguf*"))
