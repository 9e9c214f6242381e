"""ms-marco-MiniLM-L6-v2, served by name beside two other models.

rerank_logits.json holds the logits of transformers 5.27.1 on torch 2.13.0, in float32, for each query
and each document: `AutoModelForSequenceClassification` on `AutoTokenizer(query, document)`, with segment ids.
"""

import json
import re
import subprocess
import sys
from pathlib import Path

import httpx
import numpy as np
import pytest

from tests.support.needs import EMBEDDING_MODEL, MODEL, RERANK_MODEL
from tests.support.processes import ROOT, ForkingCluster, free_port
from tests.support.reranker import RERANK, scores_in

FACTS = {
    "When does the ferry leave?": "The ferry leaves the harbour at nine.",
    "how many people live in berlin": "Berlin has about 3.7 million inhabitants.",
    "What do pandas eat?": "Giant pandas feed almost entirely on bamboo.",
    "boiling point of water": "At sea level, water boils at 100 degrees Celsius.",
    "Who wrote Hamlet?": "Hamlet is a tragedy by William Shakespeare.",
    "recipe for crème brûlée": "Bake cream, yolks and sugar, then burn the top of the crème brûlée.",
    "reverse a list in python": "Call xs.reverse(), or take the slice xs[::-1], in Python.",
    "Why is the sky blue?": "Air scatters blue light more than red, so the sky looks blue.",
    "capital of japan": "Tokyo (東京) has been Japan's capital since 1868.",
    "symptoms of flu": "Influenza brings fever, a cough and aching muscles.",
}
NEAR_MISSES = [
    "Dogs may travel on the ferry.",
    "Berlin is known for its museums.",
    "Pandas is a library for tables in Python.",
    "Water covers most of the Earth.",
    "A hamlet is a small village.",
    "Sugar is made from cane or beet.",
    "A python can swallow a goat.",
    "She wore a blue dress.",
    "Japan exports many cars.",
    "Flu shots are given in autumn.",
]
DOCUMENTS = [*FACTS.values(), *NEAR_MISSES]


@pytest.fixture(scope="module")
def url(model_path, embedding_model_path, rerank_model_path, tmp_path_factory):
    port = free_port()
    with ForkingCluster(tmp_path_factory.mktemp("serve")) as cluster:
        server = cluster.llamarelay("serve", MODEL, EMBEDDING_MODEL, RERANK_MODEL, "--port", port)
        server.wait_for("/v1/rerank -d")
        yield f"http://127.0.0.1:{port}"


def test_200_scores_agree_with_the_unquantized_model(url):
    bodies = [{"query": query, "documents": DOCUMENTS} for query in FACTS]
    with httpx.Client(timeout=60) as client:
        scores = np.concatenate([scores_in(client.post(url + RERANK, json=body).json()) for body in bodies])
    logits = json.loads(Path(__file__).with_name("rerank_logits.json").read_bytes())
    found, expected = np.log(scores / (1 - scores)), np.concatenate([logits[query] for query in FACTS])
    assert np.corrcoef(found.argsort().argsort(), expected.argsort().argsort())[0, 1] >= 0.99
    assert found == pytest.approx(expected, abs=0.25)


def test_the_retrieval_example_in_the_docs_runs(url):
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/rerank.md").read_text(), re.DOTALL)
    program = example.replace("http://127.0.0.1:8000", url)
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    best, _, answer = result.stdout.partition("\n")
    assert best.startswith("The ferry to Skye") and "9:40" in answer, result
