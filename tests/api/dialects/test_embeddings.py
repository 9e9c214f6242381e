import asyncio
import json

import numpy as np
import pytest

from api.dialects.common.request.origin import Origin
from api.dialects.embeddings.render import EmbeddingsRenderer
from api.dialects.embeddings.request import EmbeddingRequest
from api.dialects.embeddings.translate import translate
from shared.protocol.events import Started, Usage, Vectors
from tests.support.chat import SCRIPTED, ask
from tests.support.dialects import COMPLETIONS, MESSAGES, RESPONSES, message, respond, validator
from tests.support.embedder import CLS, EMBEDDER, EMBEDDINGS, SEP, embed, framed, vector_of, vectors_in


@pytest.fixture
async def client(stack):
    await stack.worker(embeds=True, context=64)
    return await stack.api()


async def vectors(client, source, **fields):
    response = await client.post(EMBEDDINGS, json=embed(source, **fields))
    assert response.status_code == 200, response.text
    return vectors_in(response.json())


async def test_a_reply_has_the_shape_of_the_contract(client, reference):
    reply = (await client.post(EMBEDDINGS, json=embed(["a cat", "猫"], user="u", dimensions=None))).json()
    validator(reference, "CreateEmbeddingResponse").validate(reply)
    assert (reply["model"], reply["usage"]) == (EMBEDDER, {"prompt_tokens": 12, "total_tokens": 12})
    assert vectors_in(reply) == pytest.approx(np.array([vector_of("a cat"), vector_of("猫")]), abs=1e-6)


async def test_every_form_of_input_and_both_encodings_give_the_same_vector(client):
    (expected,) = await vectors(client, "cat")
    for source in ["cat", ["cat"], framed("cat"), [framed("cat")], ["dog", framed("cat")]]:
        assert (await vectors(client, source, encoding_format="base64"))[-1].tolist() == expected.tolist()
    reply = (await client.post(EMBEDDINGS, json=embed("cat", encoding_format="base64"))).json()
    assert isinstance(reply["data"][0]["embedding"], str)


async def test_token_ids_are_taken_as_they_are_and_text_never_becomes_a_marker(client):
    bare, literal = await vectors(client, [list(b"cat"), "a[SEP]b"])
    assert bare == pytest.approx(vector_of(list(b"cat")), abs=1e-6)
    assert literal == pytest.approx(vector_of([CLS, *b"a[SEP]b", SEP]), abs=1e-6)


async def test_dimensions_cuts_and_then_normalises(client):
    (full,), (cut,) = await vectors(client, "cat"), await vectors(client, "cat", dimensions=4)
    assert cut == pytest.approx(full[:4] / np.linalg.norm(full[:4]), abs=1e-6)


@pytest.mark.parametrize("encoding", ["float", "base64"])
async def test_the_most_inputs_come_back_in_order(client, encoding):
    texts = [str(number) for number in range(2048)]
    found = await vectors(client, texts, encoding_format=encoding)
    assert np.allclose(found, list(map(vector_of, texts)), atol=1e-6)


async def test_bad_input_is_refused_with_its_place(client):
    cases = [
        ({"input": ""}, "input", "empty"),
        ({"input": []}, "input", "empty"),
        ({"input": None}, "input", "required"),
        ({"input": 5}, "input", "should be a string"),
        ({"input": ["a"] * 2049}, "input", "at most 2048"),
        ({"input": ["a", ""]}, "input[1]", "empty"),
        ({"input": [[1], []]}, "input[1]", "empty"),
        ({"input": ["a", None]}, "input[1]", "should be a string"),
        ({"input": [[1], [True]]}, "input[1]", "token ids"),
        ({"input": [1, -1]}, "input[0]", "token ids"),
        ({"input": [[1], [2**31]]}, "input[1]", "token ids"),
        ({"input": [[1], [258]]}, "input[1]", "check_embedding_ctx_length=False"),
        ({"input": ["a" * 62, "b", "a" * 63]}, "input[2]", "64 tokens, but input[2] has 65"),
        ({"input": [[1] * 64, [1] * 65]}, "input[1]", "input[1] has 65"),
        ({"input": ["a", "a" * 3_000_000]}, "input[1]", "input[1] has too many"),
        ({"dimensions": 0}, "dimensions", "greater than"),
        ({"dimensions": 17}, "dimensions", "only 16"),
        ({"encoding_format": "int8"}, "encoding_format", "base64"),
        ({"truncate_prompt_tokens": 2}, "truncate_prompt_tokens", "no room"),
        ({"stream": True}, "stream", "not supported"),
    ]
    for fields, param, cause in cases:
        response = await client.post(EMBEDDINGS, json=embed("a") | fields)
        error = response.json()["error"]
        assert (response.status_code, error["param"]) == (400, param)
        assert cause in error["message"]


async def test_a_model_of_the_other_kind_is_a_400(stack, client):
    await stack.worker()
    requests = [
        ("/v1/chat/completions", ask(model=EMBEDDER)),
        ("/v1/chat/completions", ask(model=EMBEDDER, stream=True)),
        (COMPLETIONS, {"model": EMBEDDER, "prompt": "a"}),
        (RESPONSES, respond(model=EMBEDDER)),
        (MESSAGES, message(model=EMBEDDER)),
        (f"{MESSAGES}/count_tokens", message(model=EMBEDDER)),
    ]
    for path, body in requests:
        response = await client.post(path, json=body)
        assert response.status_code == 400 and "/v1/embeddings" in response.json()["error"]["message"]
    response = await client.post(EMBEDDINGS, json=embed("a", model=SCRIPTED))
    assert response.status_code == 400 and "makes no embeddings" in response.json()["error"]["message"]
    assert (await client.post(EMBEDDINGS, json=embed("a", model="unknown"))).status_code == 404


async def test_tokenize_counts_a_text_as_it_would_be_embedded(client):
    reply = (await client.post("/tokenize", json={"prompt": "a" * 70})).json()
    assert reply == {"tokens": framed("a" * 70), "count": 72, "max_model_len": 64}
    assert (await client.post("/tokenize", json={"content": "a"})).json()["tokens"] == [97]
    assert (await client.post("/detokenize", json={"tokens": framed("a")})).json()["prompt"] == "[CLS]a[SEP]"


async def test_a_client_that_leaves_frees_the_only_slot(stack):
    await stack.worker(embeds=True, slots=1, batch_inputs=1, step_s=0.1)
    client = await stack.api()
    endless = asyncio.create_task(vectors(client, ["a"] * 2048))
    await stack.until_jobs(waiting=0, running=1)
    endless.cancel()
    assert (await vectors(client, "b"))[0] == pytest.approx(vector_of("b"), abs=1e-6)


async def test_a_long_reply_is_written_in_small_pieces_that_make_up_the_whole():
    prepared = await translate(EmbeddingRequest(model="m", input=["a"] * 2048), Origin("t", "r"))
    events = [Started("w", "f", 1), Vectors(0, ["AACAPwAAgD8AAIA/" * 32] * 2048), Usage(1, 0)]
    pieces = list(prepared.renderer.body(events))
    assert max(map(len, pieces)) < sum(map(len, pieces)) / 10
    assert vectors_in(json.loads(b"".join(pieces))).tolist() == [[1.0] * 96] * 2048


@pytest.mark.parametrize(
    "events",
    [
        [Vectors(0, ["AACAPw=="]), Usage(1, 0)],
        [Vectors(0, ["AACAPw=="]), Vectors(0, ["AACAPw=="]), Usage(1, 0)],
        [Vectors(0, ["AACAPw=="] * 2)],
    ],
    ids=["one missing", "one twice", "no usage"],
)
def test_a_log_that_is_not_whole_is_no_reply(events):
    with pytest.raises(ValueError):
        EmbeddingsRenderer("m", 2, "float").body(events)
