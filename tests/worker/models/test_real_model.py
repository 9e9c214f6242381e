"""The converted SmolLM2 against its source."""

import json
import random
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from llama_cpp import Llama
from tokenizers import Tokenizer

from tests.support.needs import MODEL
from tests.worker.models.builders import BYTE_LEVEL, llama_weights, write_checkpoint
from worker.models import fetch, hub
from worker.models.convert.bpe import LLAMA3_WORDS

LLAMA3_STEPS = [
    {"type": "Split", "pattern": {"Regex": LLAMA3_WORDS}, "behavior": "Isolated", "invert": False},
    BYTE_LEVEL | {"use_regex": False},
]
TEXTS = [
    "Hello, world! It's 1234567.89, isn't it? WE'LL see.",
    "  leading, trailing  \t\n\n\r\n   and  doubled spaces   ",
    "Ünïcödé naïve façade e\u0301 ½ ² ٣ Привет γειά σου مرحبا שלום नमस्ते สวัสดี",
    "你好，世界！こんにちは 안녕하세요\u3000\xa0\u200b",
    "🙂👩‍👩‍👧‍👦🇳🇴 𝔘𝔫𝔦",
    "<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n<|im_ <repo_name>",
    '{"a": [1, 2.5e-3, null],\n    "b":   42, "url": "a/b?c=d&e=%20"}',
    Path(__file__).with_name("builders.py").read_text("utf-8"),
]


@pytest.fixture(scope="module")
def model(model_path):
    with closing(Llama(str(model_path), n_threads=1, n_threads_batch=1, verbose=False)) as model:
        yield model


@pytest.fixture(scope="module")
def source(model_path):
    return json.loads((hub.cached(MODEL).folder / "tokenizer.json").read_bytes())


def assert_same_ids(model, tokenizer):
    reference = Tokenizer.from_str(json.dumps(tokenizer)).compile()
    rng, alphabet = random.Random(0), "".join(TEXTS[:-1])
    mixed = ["".join(rng.choices(alphabet, k=rng.randint(1, 60))) for _ in range(2000)]
    for text in TEXTS + mixed:
        ids = model.tokenize(text.encode(), add_bos=True, special=True)
        assert ids == list(reference.encode(text).ids), text


def test_token_ids_are_those_of_the_source_tokenizer(model, source):
    assert_same_ids(model, source)


@pytest.mark.parametrize(("steps", "ignore_merges"), [([BYTE_LEVEL], False), (LLAMA3_STEPS, True)])
def test_so_are_those_of_the_other_pre_tokenizers(source, home, tmp_path, steps, ignore_merges):
    tokenizer = source | {
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": steps},
        "model": source["model"] | {"ignore_merges": ignore_merges},
    }
    size = len(source["model"]["vocab"])
    weights = llama_weights() | {"model.embed_tokens.weight": np.ones((size, 64), np.float16)}
    config = {"vocab_size": size, "tie_word_embeddings": True, "eos_token_id": 2}
    folder = write_checkpoint(tmp_path / "m", config=config, tokenizer=tokenizer, weights=weights)
    (folder / "tokenizer_config.json").unlink()
    assert_same_ids(Llama(str(fetch(str(folder)).path), vocab_only=True, verbose=False), tokenizer)


def test_it_answers_a_question_and_stops(model):
    question = {"role": "user", "content": "Answer in one word: what is the capital of France?"}
    (choice,) = model.create_chat_completion([question], temperature=0, max_tokens=30)["choices"]
    assert "Paris" in choice["message"]["content"]
    assert choice["finish_reason"] == "stop"
