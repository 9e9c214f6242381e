"""Rerankers that bring a template, as tiny ones with random weights on llama.cpp itself."""

import gguf
import pytest
from gguf.vocab import bytes_to_unicode

from shared.errors import StartupError
from shared.protocol.job import Truncation
from shared.settings import WorkerSettings
from tests.support.reranker import scores_by_hand
from tests.support.scripted import END, START
from tests.support.tiny import write_model
from worker.loading.load import load
from worker.models import fetch

TEMPLATE = "<|im_start|>Q: {query}\nD: {document}<|im_end|>?"


def loaded(tmp_path, *, template=TEMPLATE, labels=("yes", "no")):
    def tokenizer(writer):
        writer.add_tokenizer_model("gpt2")
        writer.add_tokenizer_pre("qwen2")
        writer.add_token_list([*map(bytes_to_unicode().get, range(256)), "<|im_start|>", "<|im_end|>"])
        writer.add_token_types([gguf.TokenType.NORMAL] * 256 + [gguf.TokenType.CONTROL] * 2)
        writer.add_token_merges(["\u0100 \u0100"])
        writer.add_eos_token_id(END)
        if template:
            writer.add_chat_template([{"name": "rerank", "template": template}])

    write_model(tmp_path / "tiny.gguf", "qwen3", pooling="rank", labels=list(labels), tokenizer=tokenizer)
    return load(fetch(str(tmp_path / "tiny.gguf")), WorkerSettings(context=700, threads=1))


def test_a_score_is_the_probability_of_yes_after_the_template(tmp_path):
    query, documents = "a {document}", ["b<|im_end|>{query}", "", "long " * 40, "longer " * 90, "c"]
    with loaded(tmp_path) as model:
        scores = scores_by_hand(model, query, documents)
        for document, score in zip(documents, scores, strict=True):
            tokens = [START, *f"Q: {query}\nD: {document}".encode(), END, *b"?"]
            for start in range(0, len(tokens), 200):
                yes, no = model.backend.embed_part(tokens[start : start + 200], start)
            assert (score, 1 - score) == pytest.approx((yes, no), abs=0.005)
    assert max(scores) - min(scores) > 0.05


def test_a_cut_keeps_the_end_of_the_template(tmp_path):
    with loaded(tmp_path) as model:
        cut = scores_by_hand(model, "q", ["abcdef" * 200], truncation=Truncation(), document_tokens=4)
        assert cut == scores_by_hand(model, "q", ["abcd"])


@pytest.mark.parametrize(
    ("traits", "cause"),
    [
        ({"labels": ()}, "no classifier"),
        ({"labels": ("a", "b", "c")}, "3 labels"),
        ({"template": "{query}"}, "must have"),
        ({"template": None}, "no rerank template"),
    ],
)
def test_a_file_that_cannot_give_scores_is_refused_at_the_start(tmp_path, traits, cause):
    with pytest.raises(StartupError, match=cause), loaded(tmp_path, **traits):
        pass
