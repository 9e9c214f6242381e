"""A tiny BERT cross-encoder, from its safetensors to its scores on llama.cpp."""

import json

import numpy as np
import pytest
from safetensors.numpy import save_file
from tokenizers import Tokenizer

from shared.errors import StartupError
from shared.settings import WorkerSettings
from tests.support.reranker import scores_by_hand
from tests.worker.models.bert import FRAME, TOKENIZER, bert_weights, forward, write_bert
from worker.loading.load import load
from worker.models import fetch
from worker.models.card import read_card
from worker.models.convert import bert

pytestmark = pytest.mark.usefixtures("home")

QUERY, DOCUMENTS = "hello cat", ["a hat", "", "hello, 中 zzz", "the cat ate a lot", "a", "tell the bat"]
CLASSIFIER = np.random.default_rng(1).normal(0, 0.3, (1, 64)).astype(np.float32)


def write_cross_encoder(folder, changes=None):
    config = {"architectures": ["BertForSequenceClassification"], "id2label": {"0": "LABEL_0"}}
    write_bert(folder, {"config.json": config, "modules.json": None, **(changes or {})})
    weights = {f"bert.{name}": value for name, value in bert_weights().items()}
    weights |= {"classifier.weight": CLASSIFIER, "classifier.bias": np.array([0.5], np.float32)}
    save_file(weights, folder / "model.safetensors")
    return folder


def logits(*, has_segments):
    tokenizer, weights = Tokenizer.from_str(json.dumps(TOKENIZER)).compile(), bert_weights()
    query, first = list(tokenizer.encode(QUERY).ids), []
    for document in DOCUMENTS:
        rest = list(tokenizer.encode(document).ids)[1:]
        first.append(forward(query + rest, [0] * len(query) + [int(has_segments)] * len(rest))[0])
    pooled = np.tanh(first @ weights["pooler.dense.weight"].T + weights["pooler.dense.bias"])
    return pooled @ CLASSIFIER[0] + 0.5


@pytest.mark.parametrize("quant", ["F16", "Q8_0"])
@pytest.mark.parametrize("names_its_pooling", [True, False])
def test_the_scores_are_the_source_models_with_its_segment_ids(
    tmp_path, monkeypatch, quant, names_its_pooling
):
    if not names_its_pooling:
        monkeypatch.setattr("gguf.GGUFWriter.add_pooling_type", lambda *_: None)
    file = fetch(f"{write_cross_encoder(tmp_path / 'm')}:{quant}")
    assert read_card(file).reranks
    with load(file, WorkerSettings(threads=1)) as model:
        scores = np.array(scores_by_hand(model, QUERY, DOCUMENTS))
    found, tolerance = np.log(scores / (1 - scores)), {"F16": 0.01, "Q8_0": 0.1}[quant]
    assert found == pytest.approx(logits(has_segments=True), abs=tolerance)
    assert found != pytest.approx(logits(has_segments=False), abs=2 * tolerance)


def test_a_file_without_the_pooler_is_refused(tmp_path, monkeypatch):
    layout = bert.Layout

    def as_upstream_converts(slots, unused):
        kept = [slot for slot in slots if "pooler" not in slot.source]
        return layout(kept, (*unused, "pooler.dense.weight", "pooler.dense.bias"))

    monkeypatch.setattr(bert, "Layout", as_upstream_converts)
    file = fetch(str(write_cross_encoder(tmp_path / "m")))
    with pytest.raises(StartupError, match="lacks BERT's pooler"), load(file, WorkerSettings()):
        pass


def test_another_format_of_pairs_is_refused(tmp_path, refusal):
    processor = TOKENIZER["post_processor"] | {"pair": [*FRAME, {"Sequence": {"id": "B"}}, FRAME[2]]}
    folder = write_cross_encoder(tmp_path / "m", {"tokenizer.json": {"post_processor": processor}})
    assert "does not read a pair as" in refusal(folder)
