"""The converted all-MiniLM-L6-v2, as a worker tokenizes for it, against the source's tokenizer."""

import json
import random
import unicodedata
from contextlib import closing

import pytest
from tokenizers import Tokenizer

from tests.support.needs import EMBEDDING_MODEL
from worker.llama.model import Model
from worker.llama.vocabulary import load_frame, load_vocabulary
from worker.models import hub

TEXTS = [
    "Hello, World! It's 1234567.89, isn't it? ##ing unaffable " + "x" * 100,
    "  leading,\ttrailing\r\n\xa0\u3000 and\x00 con\x07trol\u200b \ufeff\ufffd\xad  ",
    "Crème BRÛLÉE, naïve façade, Ångström, Łódź, Straße, İstanbul, Việt Nam, œuvre ﬁn",
    "你好，世界！今天天氣很好。 こんにちは、がんばって カタカナ ＡＢＣ１２３",
    "Привет, мой ёж. ΟΔΥΣΣΕΥΣ γειά σου مَرْحَبًا שָׁלוֹם สวัสดี გამარჯობა",
    "안녕하세요 नमस्ते दुनिया আমার সোনার বাংলা வணக்கம் 1\ufe0f\u20e3",
    "🙂👩‍👩‍👧‍👦🇳🇴❤️ a🙂b 𝔘𝔫𝔦",
    "$5 + €3 ≤ ½² ^ `a|b~c` <a href='/x?y=1&z'> © ™ → “quoted” — …",
]


@pytest.fixture(scope="module")
def ours(embedding_model_path):
    with closing(Model(embedding_model_path)) as model:
        vocabulary, (head, tail) = load_vocabulary(model.pointer), load_frame(model.pointer)
        yield lambda text: head + vocabulary.tokenize(text) + tail


@pytest.fixture(scope="module")
def theirs(embedding_model_path):
    source = json.loads((hub.cached(EMBEDDING_MODEL).folder / "tokenizer.json").read_bytes())
    tokenizer = Tokenizer.from_str(json.dumps(source | {"padding": None, "truncation": None})).compile()
    return lambda text: list(tokenizer.encode(text).ids)


def test_token_ids_are_those_of_the_source_tokenizer(ours, theirs):
    rng, alphabet = random.Random(0), "".join(TEXTS)
    mixed = ["".join(rng.choices(alphabet, k=rng.randint(1, 40))) for _ in range(1000)]
    for text in TEXTS + mixed:
        for form in (text, unicodedata.normalize("NFD", text)):
            assert ours(form) == theirs(form), form


def test_a_special_token_in_a_text_stays_text(ours, theirs):
    assert ours("a [CLS] b[SEP]") == theirs("a [ CLS ] b[ SEP ]")


@pytest.mark.parametrize(
    ("text", "read_as"),
    [
        ("a\x0bb\x0cc\x85d", "a b c d"),
        ("a\u2581b", "a b"),
    ],
)
def test_where_llama_cpp_reads_a_text_differently(ours, theirs, text, read_as):
    """docs/models.md lists these, so it must change when they do."""
    assert ours(text) == theirs(read_as) != theirs(text)


def test_llama_cpp_spells_out_a_word_that_the_source_finds_too_long(ours, theirs):
    assert (len(ours("x" * 102)), theirs("x" * 102)) == (2 + 51, theirs("[UNK]"))
