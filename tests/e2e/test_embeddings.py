"""all-MiniLM-L6-v2, served by name, against the ONNX build of the same weights."""

import json
import re
import subprocess
import sys
from pathlib import Path

import httpx
import numpy as np
import onnxruntime
import openai
import pytest
from huggingface_hub import hf_hub_download
from langchain_openai import OpenAIEmbeddings
from tokenizers import Tokenizer

from tests.support.needs import EMBEDDING_MODEL, REACH_THE_HUB, missing
from tests.support.processes import ROOT, ForkingCluster

ONNX = "Xenova/all-MiniLM-L6-v2"
TEXTS = [
    "The ferry leaves the harbour at nine.",
    "cat",
    " ",
    "Crème brûlée à São Paulo: naïve Ångström, Łódź, Việt Nam",
    "Cre\u0300me bru\u0302le\u0301e",
    "你好，世界！今天天气很好，我们去公园散步。",
    "안녕하세요, 오늘 날씨가 좋네요",
    "नमस्ते दुनिया, आज मौसम अच्छा है",
    "Привет, мой ёж 🙂",
    "def mean(xs):\n\treturn sum(xs) / len(xs)  # [1, 2] <b>",
    " ".join(f"Ship {number} sails at dawn." for number in range(80)),
]


@pytest.fixture(scope="module")
def server(embedding_model_path, tmp_path_factory):
    with ForkingCluster(tmp_path_factory.mktemp("serve")) as cluster:
        yield cluster.serve(EMBEDDING_MODEL)


@pytest.fixture(scope="module")
def expected():
    try:
        weights, source = (hf_hub_download(ONNX, name) for name in ("onnx/model.onnx", "tokenizer.json"))
    except OSError as error:
        missing(f"{ONNX} could not be fetched: {error}", REACH_THE_HUB)
    onnxruntime.disable_telemetry_events()
    session = onnxruntime.InferenceSession(weights, providers=["CPUExecutionProvider"])
    settings = json.loads(Path(source).read_bytes()) | {"padding": None, "truncation": None}
    tokenizer = Tokenizer.from_str(json.dumps(settings)).compile()

    def embed(text):
        ids = np.array([list(tokenizer.encode(text).ids)], np.int64)
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        vector = session.run(None, inputs)[0][0].mean(axis=0)
        return vector / np.linalg.norm(vector), ids.size

    vectors, counts = zip(*map(embed, TEXTS), strict=True)
    return np.array(vectors), sum(counts)


def embed(client, source, **fields):
    reply = client.embeddings.create(model=EMBEDDING_MODEL, input=source, **fields)
    return np.array([item.embedding for item in reply.data])


def cosines(first, second):
    return (np.asarray(first) * second).sum(axis=1)


def test_the_sdk_gets_the_vectors_of_the_onnx_build(client, expected):
    reply = client.embeddings.create(model=EMBEDDING_MODEL, input=TEXTS)
    vectors = np.array([item.embedding for item in reply.data])
    assert cosines(vectors, expected[0]).min() >= 0.99
    assert np.linalg.norm(vectors, axis=1) == pytest.approx(1, abs=1e-6)
    assert reply.usage.prompt_tokens == expected[1]


def test_langchain_gets_them_too(server, expected):
    with httpx.Client() as http:
        embeddings = OpenAIEmbeddings(
            base_url=f"{server.url}/v1",
            api_key="unused",
            model=EMBEDDING_MODEL,
            check_embedding_ctx_length=False,
            http_client=http,
        )
        assert cosines(embeddings.embed_documents(TEXTS), expected[0]).min() >= 0.99


def test_an_input_in_company_gets_the_vector_that_it_gets_alone(client):
    alone = np.concatenate([embed(client, text, encoding_format="float") for text in TEXTS])
    assert cosines(embed(client, TEXTS * 3), np.tile(alone, (3, 1))).min() > 0.999


def test_a_marker_in_a_text_stays_text_and_token_ids_match_their_text(server, client):
    tokens = httpx.post(f"{server.url}/tokenize", json={"prompt": "a [ SEP ] b"}).json()["tokens"]
    assert (tokens[0], tokens[-1], tokens.count(102)) == (101, 102, 1)
    assert embed(client, "a [SEP] b").tolist() == embed(client, tokens).tolist()


def test_the_context_can_be_filled_but_not_exceeded(client):
    assert embed(client, "a " * 510).shape == (1, 384)
    with pytest.raises(openai.BadRequestError, match=r"512 tokens, but input\[1\] has 513"):
        embed(client, ["a", "a " * 511])


def test_the_examples_in_the_docs_run(server):
    examples = re.findall(r"```python\n(.*?)```", (ROOT / "docs/embeddings.md").read_text(), re.DOTALL)
    program = "".join(examples).replace("http://127.0.0.1:8000", server.url)
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert result.stdout.splitlines() == ["The ferry leaves at nine."] * 2, result.stderr
