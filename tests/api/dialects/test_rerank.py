import pytest

from api.dialects.rerank.render import RerankRenderer
from shared.protocol.events import Relevance, Usage
from tests.support.batches import line, run_batch
from tests.support.chat import PATH, SCRIPTED, ask
from tests.support.embedder import EMBEDDER, EMBEDDINGS, embed
from tests.support.reranker import RERANK, RERANKER, rerank, score_of, scores_in, scripted_reranker

DOCUMENTS = ["a cat", "猫", "", "a dog", "a cat"]


@pytest.fixture
async def client(stack):
    await stack.worker_for(scripted_reranker(context=32))
    return await stack.api()


async def ranked(client, query, documents, **fields):
    response = await client.post(RERANK, json=rerank(query, documents, **fields))
    assert response.status_code == 200, response.text
    return response.json()


async def test_documents_come_back_best_first_and_ties_in_their_order(client):
    reply = await ranked(client, "pet", DOCUMENTS)
    expected = [score_of("pet", document) for document in DOCUMENTS]
    assert scores_in(reply) == pytest.approx(expected)
    order = sorted(range(5), key=lambda index: (-expected[index], index))
    assert [result["index"] for result in reply["results"]] == order != list(range(5))
    assert reply["model"] == RERANKER and "document" not in reply["results"][0]
    assert reply["usage"]["total_tokens"] == reply["meta"]["tokens"]["input_tokens"] == 5 * 6 + 18

    assert (await ranked(client, "pet", DOCUMENTS, top_n=2))["results"] == reply["results"][:2]
    assert (await ranked(client, "pet", DOCUMENTS, top_n=9))["results"] == reply["results"]
    for path in ("/rerank", "/v2/rerank", "/v1/v2/rerank"):
        assert (await client.post(path, json=rerank("pet", DOCUMENTS))).json()["results"] == reply["results"]


async def test_objects_are_read_by_their_fields_and_returned_as_they_came(client):
    whole = {"text": "cat", "title": "Tom", "id": 7}
    reply = await ranked(client, "pet", [whole, "cat"], return_documents=True)
    assert [result["document"] for result in reply["results"]] == [whole, {"text": "cat"}]
    assert scores_in(reply) == pytest.approx([score_of("pet", "cat")] * 2)
    for fields, text in [(["title"], "Tom"), (["title", "text"], "title: Tom\ntext: cat")]:
        reply = await ranked(client, "pet", [whole], rank_fields=fields)
        assert scores_in(reply) == pytest.approx([score_of("pet", text)])


async def test_a_marker_in_a_text_stays_text(client):
    reply = await ranked(client, "a[SEP]", ["[CLS]b"])
    assert scores_in(reply) == pytest.approx([score_of("a[SEP]", "[CLS]b")])


async def test_only_the_document_is_cut_and_only_on_request(client):
    text = "abcdefghijklmnopqrstuvwxyz0123456789"
    cases = [
        (text, {"truncate": True}, text[:26]),
        (text, {"truncation": True, "truncation_side": "left"}, text[-26:]),
        (text, {"truncate_prompt_tokens": 10}, text[:4]),
        (text, {"max_tokens_per_doc": 5}, text[:5]),
        (text, {"max_tokens_per_doc": 4096}, text[:26]),
        (text, {"max_tokens_per_doc": 5, "truncate_prompt_tokens": 8}, text[:2]),
        (text * 100_000, {"truncate": True}, text[:26]),
        (text[:26], {}, text[:26]),
    ]
    for document, fields, kept in cases:
        reply = await ranked(client, "pet", [document, "a"], **fields)
        assert scores_in(reply) == pytest.approx([score_of("pet", kept), score_of("pet", "a")]), fields


async def test_bad_input_is_refused_with_its_place(client, monkeypatch):
    monkeypatch.setattr("worker.serving.rerank.MAX_TOKENS", 100)
    cases = [
        ({"query": None}, "query", "required"),
        ({"query": ""}, "query", "at least 1"),
        ({"query": "a" * 29, "truncate": True}, "query", "no room for a document"),
        ({"query": "a" * 3_000_000}, "query", "no room for a document"),
        ({"documents": []}, "documents", "at least 1"),
        ({"documents": "a"}, "documents", "list"),
        ({"documents": ["a"] * 2049}, "documents", "at most 2048"),
        ({"documents": ["a"] * 21}, "documents", "over 100 tokens"),
        ({"documents": ["a", None]}, "documents[1]", "a string or an object"),
        ({"documents": ["a", {"text": 5}]}, "documents[1]", "'text'"),
        ({"documents": [{"text": "a", "image": "aGk="}]}, "documents[0].image", "only text"),
        ({"documents": ["a", "b", "a" * 29]}, "documents[2]", "32 tokens, but documents[2] has 33"),
        ({"documents": ["a", "a" * 3_000_000]}, "documents[1]", "too many"),
        ({"top_n": 0}, "top_n", "greater than"),
        ({"truncate_prompt_tokens": 4}, "truncate_prompt_tokens", "no room"),
        ({"max_chunks_per_doc": 10}, "max_chunks_per_doc", "not supported"),
    ]
    for fields, param, cause in cases:
        response = await client.post(RERANK, json=rerank("q", ["a"]) | fields)
        error = response.json()["error"]
        assert (response.status_code, error["param"]) == (400, param)
        assert cause in error["message"]


async def test_a_line_of_a_batch_gets_what_the_request_gets_by_itself(client):
    bodies = {"a": rerank("pet", DOCUMENTS, top_n=2), "long": rerank("pet", ["a", "a" * 29])}
    output, errors = await run_batch(client, [line(*pair, RERANK) for pair in bodies.items()], RERANK)
    alone = await ranked(client, "pet", DOCUMENTS, top_n=2)
    assert output["a"]["response"]["body"]["results"] == alone["results"]
    assert errors["long"]["response"]["body"]["error"]["param"] == "documents[1]"


async def test_each_kind_of_model_takes_only_its_own_requests(stack, client):
    await stack.worker()
    await stack.worker(embeds=True)
    listed = [model["id"] for model in (await client.get("/v1/models")).json()["data"]]
    assert sorted(listed) == [EMBEDDER, RERANKER, SCRIPTED]
    for path, body in [(PATH, ask()), (EMBEDDINGS, embed("a"))]:
        response = await client.post(path, json=body | {"model": RERANKER})
        assert response.status_code == 400 and "/v1/rerank" in response.json()["error"]["message"]
        assert (await client.post(path, json=body | {"model": None})).json()["model"] == body["model"]
    for model in (EMBEDDER, SCRIPTED):
        response = await client.post(RERANK, json=rerank("q", ["a"], model=model))
        assert (response.status_code, response.json()["error"]["code"]) == (400, "model_not_supported")
    assert (await ranked(client, "q", ["a"], model=None))["model"] == RERANKER
    models = (await client.get("/status")).json()["models"]
    assert [model["name"] for model in models if model["reranks"]] == [RERANKER]


async def test_its_tokens_count_in_the_limits_and_the_metrics(stack):
    await stack.worker_for(scripted_reranker())
    client = await stack.api(tokens_per_minute=100)
    await ranked(client, "q", ["a" * 96] * 3)
    assert (await client.post(RERANK, json=rerank("q", ["a"]))).status_code == 429
    lines = (await client.get("/metrics")).text.splitlines()
    assert any("prompt" in each and RERANKER in each and each.endswith(" 300.0") for each in lines)


@pytest.mark.parametrize(
    "events",
    [
        [Relevance(0, [0.5]), Usage(1, 0)],
        [Relevance(0, [0.5]), Relevance(0, [0.5]), Usage(1, 0)],
        [Relevance(0, [0.5, 0.5])],
    ],
    ids=["one missing", "one twice", "no usage"],
)
def test_a_log_that_is_not_whole_is_no_reply(events):
    with pytest.raises(ValueError):
        RerankRenderer("id", "m", ["a", "b"], 1, False).body(events)
